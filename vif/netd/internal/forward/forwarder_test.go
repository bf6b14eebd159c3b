package forward

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/nic/wire"
)

func (e *end) flood(frame []byte, segmentSize int) {
	for e.post(frame, segmentSize) {
		continue
	}
}

func TestAFlooderStarvesNobody(t *testing.T) {
	const turns = 30
	flood := outward(tcp(at(shared, suspectPort), at(peer, 9), wire.ACK, pattern(20_000)))
	ping := inward(icmp(peer, shared, layers.ICMPv4TypeEchoRequest, 0, nil))
	for name, pings := range map[string]int{"one ping": 1, "a flood of pings": batchSize} {
		for _, offloads := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, offloads)
				flooder, honest := r.attach(1, shared, suspectPort), r.attach(2, shared, honestPort)
				for turn := range turns {
					flooder.flood(flood, 1400)
					honest.post(outward(udp(at(shared, honestPort), at(peer, 9), nil)), 0)
					for range pings {
						r.link.arrived = append(r.link.arrived, nic.Frame{Data: ping})
					}
					r.link.room = 4 * (turn % 2)
					require.Equal(t, Busy, r.turn())
				}
				byProtocol := map[layers.IPProtocol]int{}
				for _, frame := range r.sent() {
					byProtocol[layerOf[*layers.IPv4](frame).Protocol]++
				}
				for _, protocol := range []layers.IPProtocol{layers.IPProtocolTCP, layers.IPProtocolUDP, layers.IPProtocolICMPv4} {
					assert.GreaterOrEqual(t, byProtocol[protocol], 8, "%v of %v", protocol, byProtocol)
				}
			})
		}
	}
}

func TestNetdsAnswerWaitsForRoom(t *testing.T) {
	r := newRig(t, true)
	r.link.room = 0
	r.arrive(arp(layers.ARPRequest, peerMAC, peer, shared))
	require.Equal(t, Blocked, r.turn())
	r.link.room = 1
	require.Equal(t, Idle, r.turn())
	require.Len(t, r.sent(), 1)
}

func TestATurnTakesOnlyAShareOfAFlood(t *testing.T) {
	r := newRig(t, true)
	r.attach(1, shared, suspectPort).flood(outward(udp(at(shared, suspectPort), at(peer, 9), nil)), 0)
	r.turn()
	assert.Len(t, r.sent(), quantum)
}

func TestANonReaderLosesOnlyItsOwn(t *testing.T) {
	r := newRig(t, true)
	deaf, honest := r.attach(1, shared, suspectPort), r.attach(2, shared, honestPort)
	forDeaf, forHonest := inward(udp(at(peer, 9), at(shared, suspectPort), pattern(1400))), inward(udp(at(peer, 9), at(shared, honestPort), pattern(1400)))
	for range 500 {
		r.arrive(forDeaf, forHonest)
		require.Equal(t, [][]byte{forHonest}, honest.got())
	}
	dropped, kept := r.TakeCounters()["drop_ring_full"], deaf.got()
	assert.Positive(t, dropped)
	assert.Len(t, kept, 500-int(dropped))
	r.arrive(forDeaf)
	assert.Len(t, deaf.got(), 1)
}

func TestOnlyABurstUsesTheWholeRing(t *testing.T) {
	r := newRig(t, true)
	r.ringBytes = 4 * ringmem.ShortLap
	e, frame := r.attach(1, shared, 80), inward(udp(at(peer, 9), at(shared, 80), pattern(1400)))
	answer := outward(udp(at(shared, 80), at(peer, 9), pattern(1400)))
	for range 2000 {
		r.arrive(frame)
		require.Equal(t, [][]byte{frame}, e.got())
		e.send(answer)
		require.Len(t, r.sent(), 1)
	}
	for _, ring := range [][]byte{e.memory[:len(e.memory)/2], e.memory[len(e.memory)/2:]} {
		beyond := ring[ringmem.Data+ringmem.ShortLap+ringmem.Align:]
		require.Equal(t, len(beyond), bytes.Count(beyond, []byte{0}), "a program that keeps up touches no more pages")
	}

	for _, burst := range []int{400, 2000} { // The first makes netd expect the second, which a short lap cannot hold.
		for range burst {
			r.arrive(frame)
		}
		r.link.arrived = append(r.link.arrived, nic.Frame{Data: frame})
		r.turn()
		assert.True(t, r.ProgramBehind())
		assert.Zero(t, r.TakeCounters()["drop_ring_full"])
		received := len(e.got())
		assert.Equal(t, burst+1, received)
	}
}

func TestBellsRingOnlyForSleepers(t *testing.T) {
	r := newRig(t, true)
	e, frame := r.attach(1, shared, 80), inward(udp(at(peer, 9), at(shared, 80), nil))
	e.rung = 0
	r.arrive(frame)
	require.Len(t, e.got(), 1)
	require.True(t, e.Arm())
	r.arrive(frame)
	r.arrive(frame)
	assert.Equal(t, 1, e.rung)

	for range idleTurns {
		r.turn()
	}
	require.Empty(t, r.active, "a silent ring is not polled")
	e.post(outward(udp(at(shared, 80), at(peer, 9), nil)), 0)
	require.False(t, r.Arm())
	r.settle()
	assert.Len(t, r.sent(), 1)
	assert.True(t, r.Arm())
}

func TestASlotsNextOccupantIsNotItsLast(t *testing.T) {
	r := newRig(t, true)
	old, in, out := r.attach(1, shared), inward(tcp(at(peer, 9), at(shared, 80), wire.SYN, nil)), outward(udp(at(shared, 80), at(peer, 9), nil))
	old.send(arp(layers.ARPRequest, ourMAC, shared, peer))
	r.sent()
	r.TakeCounters()

	// The keeper has given the slot away, and the forwarder has yet to hear.
	r.ports.Retire(1)
	r.hold(80, 1)
	r.arrive(in, arp(layers.ARPReply, peerMAC, peer, shared))
	old.send(out)
	old.send(handBack(in[nic.HeaderLen:]))
	old.send(arp(layers.ARPRequest, ourMAC, shared, peer))
	require.Same(t, old.app, r.Remove(1))
	r.arrive(in) // and an absent owner's frames draw no reset
	assert.Equal(t, map[string]uint64{"received": 3, "drop_owner_away": 2, "drop_spoofed": 3}, r.TakeCounters())

	next := r.attach(1, shared)
	r.arrive(in)
	next.send(out)
	assert.Len(t, next.got(), 1)
	assert.Len(t, r.sent(), 1)
	assert.Empty(t, old.got())
}

func TestADedicatedAddressOutlivesItsLastHoldersRemoval(t *testing.T) {
	r := newRig(t, true)
	old := r.attach(1, private)
	r.ports.Retire(1)
	next := r.attach(2, private)
	r.Remove(1)
	r.arrive(inward(udp(at(peer, 9), at(private, 80), nil)))
	assert.Len(t, next.got(), 1)
	assert.Empty(t, old.got())
}

func TestANewForwarderResumesFromTheRings(t *testing.T) {
	r := newRig(t, false)
	e := r.attach(1, shared, 80)
	for i := range 300 { // past the ends of the rings
		in, out := inward(udp(at(peer, 9), at(shared, 80), pattern(1000+i))), outward(udp(at(shared, 80), at(peer, 9), pattern(1000+i)))
		r.arrive(in)
		e.post(out, 0)
		e.rung = 0
		r.start(r.ports)
		r.arrive(in)
		require.Equal(t, 1, e.rung, "the last may have died before it rang")
		require.Equal(t, [][]byte{in, in}, e.got())
		frames := r.sent()
		require.Equal(t, [][]byte{out}, slices.DeleteFunc(frames, func(f []byte) bool { return layerOf[*layers.UDP](f) == nil }))
	}
}
