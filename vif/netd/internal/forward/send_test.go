package forward

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/wire"
)

// requireChecksums has gopacket sum the frame again.
func requireChecksums(t *testing.T, frame []byte) {
	t.Helper()
	ip, again := layerOf[ipLayer](frame), []byte(nil)
	if segment := layerOf[*layers.TCP](frame); segment != nil {
		require.NoError(t, segment.SetNetworkLayerForChecksum(ip))
		again = serialize(ip, segment, gopacket.Payload(segment.Payload))
	} else {
		datagram := layerOf[*layers.UDP](frame)
		require.NoError(t, datagram.SetNetworkLayerForChecksum(ip))
		again = serialize(ip, datagram, gopacket.Payload(datagram.Payload))
	}
	require.Equal(t, outward(again), frame)
}

func TestChecksumsAreNetdsOwn(t *testing.T) {
	us, them := at(shared, suspectPort), at(peer, 9)
	for _, offloads := range []bool{false, true} {
		r := newRig(t, offloads)
		e := r.attach(1, shared, suspectPort)
		e.send(edited(outward(tcp(us, them, wire.ACK, pattern(33))), 50, 0xde, 0xad))
		e.send(edited(outward(udp(us, them, pattern(33))), 40, 0xde, 0xad))
		require.Len(t, r.wire, 2)
		for _, f := range r.wire {
			if require.Equal(t, offloads, f.offload.ChecksumStart != 0); offloads {
				wire.Finish(f.data[f.offload.ChecksumStart:], int(f.offload.ChecksumOffset))
			}
			requireChecksums(t, f.data)
		}
	}
}

func TestSoftwareSegmentation(t *testing.T) { onEachFamily(t, testSoftwareSegmentation) }

func testSoftwareSegmentation(t *testing.T, peer, shared, _ netip.Addr) {
	const size, segmentSize, segments = 10_001, 1400, 8
	for _, room := range []int{1, 3, unlimited} {
		t.Run(fmt.Sprint("room for ", room), func(t *testing.T) {
			r := newRig(t, false)
			e := r.attach(1, shared, suspectPort)
			frame := outward(tcp(at(shared, suspectPort), at(peer, 9), wire.ACK|wire.PSH|wire.FIN, pattern(size)))
			e.post(frame, segmentSize)
			e.post(frame, segmentSize)
			for range 2 * segments {
				r.link.room = 0
				require.Equal(t, e.Drained(), r.turn() == Idle)
				r.link.room = room
				r.turn()
			}
			require.True(t, e.Drained())
			frames := r.sent()
			require.Len(t, frames, 2*segments)
			for i, cut := range frames {
				requireChecksums(t, cut)
				segment, from, last := layerOf[*layers.TCP](cut), i%segments*segmentSize, i%segments == segments-1
				require.Equal(t, layerOf[*layers.TCP](frame).Seq+uint32(from), segment.Seq)
				require.Equal(t, pattern(size)[from:min(from+segmentSize, size)], segment.Payload)
				require.Equal(t, []bool{last, last, true}, []bool{segment.FIN, segment.PSH, segment.ACK})
			}
		})
	}
}

func TestSoftwareSegmentationKeepsECN(t *testing.T) {
	r := newRig(t, false)
	frame := outward(tcp(at(shared, suspectPort), at(peer, 9), wire.ACK, pattern(3000)))
	wire.IPv4(wire.Ethernet(frame).Payload()).SetECNCapable()
	r.attach(1, shared, suspectPort).post(frame, 1000)
	r.settle()
	frames := r.sent()
	require.Len(t, frames, 3)
	for _, cut := range frames {
		requireChecksums(t, cut)
		require.EqualValues(t, 2, layerOf[*layers.IPv4](cut).TOS)
	}
}

func TestAFrameThatWaitsForRoomIsCheckedAgain(t *testing.T) {
	r := newRig(t, false)
	e := r.attach(1, shared, suspectPort)
	e.post(outward(tcp(at(shared, suspectPort), at(peer, 9), wire.ACK, pattern(5000))), 1000)
	r.link.room = 2
	r.turn()
	offset, _ := e.app.Queues[0].place(0)
	e.memory[offset+inFrame+transportStart]++ // the source port
	r.link.room = unlimited
	r.settle()
	require.Equal(t, map[string]uint64{"sent": 2, "drop_spoofed": 1}, r.TakeCounters())
}

func TestFragmentsGoOutInOrderUnderNetdsNumber(t *testing.T) {
	onEachFamily(t, func(t *testing.T, peer, shared, _ netip.Addr) {
		r := newRig(t, true)
		r.attachThree()
		e, datagram, ids := r.ends[0], udp(at(shared, suspectPort), at(peer, 9), pattern(2000)), map[uint32]bool{}
		first, last := outward(fragment(datagram, 0, 1200)), outward(fragment(datagram, 1200, 2008))
		for range 8 {
			e.send(first)
			e.send(outward(fragment(datagram, 8, 2008)))
			r.link.room = 0 // a fragment that waits keeps its turn
			e.send(last)
			r.link.room = unlimited
			e.send(last)
			var whole wire.Ethernet
			var p packet
			frames := r.sent()
			require.Len(t, frames, 2)
			for _, frame := range frames {
				require.True(t, p.readFrame(frame))
				whole, ids[p.fragment.ID] = r.state.reassemble(frame, 0), true
			}
			require.Equal(t, pattern(2000), layerOf[*layers.UDP](whole).Payload)
		}
		require.Greater(t, len(ids), 1)
		require.Equal(t, map[string]uint64{"sent": 16, "drop_fragment": 16}, r.TakeCounters())

		across := udp(at(shared, suspectPort), at(shared, honestPort), pattern(2000))
		e.send(local4(fragment(across, 0, 1200)))
		e.send(local4(fragment(across, 1200, 2008)))
		require.Equal(t, pattern(2000), only[*layers.UDP](t, r.ends[1].got()).Payload)
	})
}
