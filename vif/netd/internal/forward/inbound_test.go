package forward

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringlink"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
)

type arrival struct {
	name  string
	frame []byte
	owner int // 1 and 2 share the address, 3 has its own
	drop  counter
}

func arrivals() []arrival { return append(arrivals4(), arrivals6()...) }

func arrivals6() []arrival {
	first, second, third, them := at(shared6, suspectPort), at(shared6, honestPort), at(private6, suspectPort), at(peer6, 9)
	good := inward(udp(them, first, nil))
	return []arrival{
		{"UDP/6", good, 1, 0},
		{"TCP/6", inward(tcp(them, second, wire.SYN, nil)), 2, 0},
		{"behind options", inward(extended(udp(them, second, nil), layers.IPProtocolIPv6Destination)), 2, 0},
		{"dedicated/6", inward(udp(them, third, nil)), 3, 0},
		{"dedicated solicitation", solicitation(peerMAC, peer6, private6), 3, 0},
		{"dedicated advertisement", inward(advertisement(peerMAC, peer6, private6, peer6, solicited)), 3, 0},
		{"refusal/6", inward(icmp(peer6, shared6, 1, 4, udp(second, at(peer6, suspectPort), nil))), 2, 0},
		{"too big, about a fragment", inward(icmp(stranger6, shared6, 2, 0, fragment(udp(first, them, pattern(32)), 0, 16))), 1, 0},
		{"a solicitation from afar", edited(solicitation(peerMAC, peer6, private6), 21, 254), 0, dropMalformed},
		{"another address/6", inward(udp(them, at(stranger6, suspectPort), nil)), 0, dropNotForUs},
		{"to a group's MAC", edited(good, 0, 0x33, 0x33), 0, dropNotForUs},
		{"from the shared address/6", inward(udp(second, first, nil)), 0, dropSpoofed},
		{"source route/6", inward(extended(udp(them, first, nil), layers.IPProtocolIPv6Routing, 0, 1)), 0, dropForbidden},
		{"cut/6", good[:len(good)-1], 0, dropMalformed},
	}
}

func arrivals4() []arrival {
	first, second, third, them := at(shared, suspectPort), at(shared, honestPort), at(private, suspectPort), at(peer, 9)
	good := inward(udp(them, first, nil))
	return []arrival{
		{"UDP", good, 1, 0},
		{"TCP", inward(tcp(them, second, wire.SYN, nil)), 2, 0},
		{"from a port that is held here", inward(udp(at(peer, suspectPort), second, nil)), 2, 0},
		{"dedicated", inward(udp(them, third, nil)), 3, 0},
		{"dedicated ping", inward(icmp(peer, private, layers.ICMPv4TypeEchoRequest, 0, nil)), 3, 0},
		{"dedicated ARP", arp(layers.ARPRequest, peerMAC, peer, private), 3, 0},
		{"refusal", inward(icmp(peer, shared, 3, 3, udp(second, at(peer, suspectPort), nil))), 2, 0},
		{"path MTU, with the shortest quote", inward(icmp(stranger, shared, 3, 4, tcp(first, them, wire.ACK, nil)[:28])), 1, 0},
		{"time exceeded", inward(icmp(stranger, shared, 11, 0, udp(first, them, nil))), 1, 0},
		{"an error about another host", inward(icmp(peer, shared, 3, 3, udp(at(stranger, suspectPort), them, nil))), 0, 0},
		{"redirect", inward(icmp(peer, shared, 5, 1, udp(first, them, nil))), 0, dropUnsupported},
		{"a reset for a closed port", inward(tcp(them, at(shared, 5), wire.RST, nil)), 0, dropNoSocket},
		{"another MAC", edited(good, 5, 9), 0, dropNotForUs},
		{"another address", inward(udp(them, at(stranger, suspectPort), nil)), 0, dropNotForUs},
		{"another's fragment", inward(fragment(udp(them, at(stranger, 1), pattern(32)), 0, 16)), 0, dropNotForUs},
		{"from the shared address", inward(udp(second, first, nil)), 0, dropSpoofed},
		{"source route", inward(udp(them, first, nil, sourceRoute)), 0, dropForbidden},
		{"source route in a fragment", inward(fragment(udp(them, first, pattern(32), sourceRoute), 0, 16)), 0, dropForbidden},
		{"bad checksum", edited(good, 22, 1), 0, dropMalformed},
		{"cut", good[:len(good)-1], 0, dropMalformed},
	}
}

func (r *rig) attachThree() {
	r.attach(1, shared, suspectPort)
	r.attach(2, shared, honestPort)
	r.attach(3, private)
}

func TestAFrameReachesOnlyItsOwner(t *testing.T) {
	for _, c := range arrivals() {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, true)
			r.attachThree()
			r.arrive(append(bytes.Clone(c.frame), "padding"[:7*min(c.owner, 1)]...))
			for i, e := range r.ends {
				if i+1 == c.owner {
					assert.Equal(t, [][]byte{c.frame}, e.got())
				} else {
					assert.Empty(t, e.got())
				}
			}
			want := map[string]uint64{"received": 1}
			if c.drop != 0 {
				want[counterNames[c.drop]] = 1
			}
			assert.Equal(t, want, r.TakeCounters())
		})
	}
}

func TestNetdSpeaksForTheSharedAddress(t *testing.T) {
	r := newRig(t, false)
	e := r.attach(1, shared, suspectPort)
	closed := at(shared, 5)

	r.arrive(arp(layers.ARPRequest, peerMAC, peer, shared), arp(layers.ARPRequest, peerMAC, peer, stranger))
	answer := only[*layers.ARP](t, r.sent())
	assert.EqualValues(t, layers.ARPReply, answer.Operation)
	assert.Equal(t, ourMAC[:], answer.SourceHwAddress)

	r.arrive(inward(icmp(peer, shared, layers.ICMPv4TypeEchoRequest, 0, pattern(1472))))
	assert.Equal(t, icmp(shared, peer, layers.ICMPv4TypeEchoReply, 0, pattern(1472))[22:], r.sent()[0][36:])

	r.arrive(inward(tcp(at(peer, 9), closed, wire.SYN, nil)))
	assert.True(t, only[*layers.TCP](t, r.sent()).RST)
	r.arrive(inward(udp(at(peer, 9), closed, nil)))
	assert.Equal(t, layers.CreateICMPv4TypeCode(3, 3), only[*layers.ICMPv4](t, r.sent()).TypeCode)
	assert.Empty(t, e.got())

	for _, e := range []*end{e, r.attach(2, private)} {
		e.send(local4(tcp(at(e.addr, suspectPort), closed, wire.SYN, nil)))
		assert.True(t, only[*layers.TCP](t, e.got()).RST)
		e.send(local4(udp(at(e.addr, suspectPort), closed, nil)))
		assert.Equal(t, layers.CreateICMPv4TypeCode(3, 3), only[*layers.ICMPv4](t, e.got()).TypeCode)
	}
	assert.Empty(t, r.sent())
}

func TestARPAnswersReachOnlyWhoAsked(t *testing.T) {
	r := newRig(t, true)
	r.attachThree()
	asker := r.ends[0]
	// A question from the neighbour says where it is just as well.
	for _, operation := range []uint16{layers.ARPReply, layers.ARPRequest} {
		for range 2 {
			asker.send(arp(layers.ARPRequest, ourMAC, shared, peer))
			r.time += requestPeriod
		}
		r.arrive(arp(operation, peerMAC, peer, shared), arp(operation, peerMAC, peer, shared))
		answer := only[*layers.ARP](t, asker.got())
		assert.EqualValues(t, layers.ARPReply, answer.Operation)
		assert.Equal(t, peerMAC[:], answer.SourceHwAddress)
	}
	r.sent()
	asker.send(arp(layers.ARPRequest, ourMAC, shared, private))
	assert.Equal(t, ourMAC[:], only[*layers.ARP](t, asker.got()).SourceHwAddress)
	assert.Empty(t, r.sent())
	assert.Empty(t, r.ends[1].got())
	assert.Empty(t, r.ends[2].got())
}

func TestARPQuestionsAreRationed(t *testing.T) {
	r := newRig(t, true)
	e, question := r.attach(1, shared), arp(layers.ARPRequest, ourMAC, shared, peer)
	for range maxRequests + 10 {
		e.send(question)
	}
	assert.Len(t, r.sent(), maxRequests)
	r.time += requestPeriod
	e.send(question)
	assert.Len(t, r.sent(), 1)
}

func TestAQuestionThatWaitsForRoomIsNeitherCountedNorNoted(t *testing.T) {
	r := newRig(t, true)
	e := r.attach(1, shared)
	r.link.room = 0
	e.send(arp(layers.ARPRequest, ourMAC, shared, peer))
	for range maxRequests {
		require.Equal(t, Blocked, r.turn())
	}
	assert.Empty(t, r.state.askers.recent, "or rewriting it between turns would get round the ration")
	r.link.room = 1
	r.settle()
	assert.Len(t, r.sent(), 1)
	assert.Equal(t, 1, e.app.requests.count)
	assert.Len(t, r.state.askers.recent, 1)
}

func onEachFamily(t *testing.T, test func(t *testing.T, peer, shared, private netip.Addr)) {
	t.Run("IPv4", func(t *testing.T) { test(t, peer, shared, private) })
	t.Run("IPv6", func(t *testing.T) { test(t, peer6, shared6, private6) })
}

func TestFragmentsReachTheirOwnerInAnyOrder(t *testing.T) { onEachFamily(t, testFragmentsInAnyOrder) }

func testFragmentsInAnyOrder(t *testing.T, peer, shared, _ netip.Addr) {
	packet := udp(at(peer, 9), at(shared, honestPort), pattern(3000))
	pieces := [][]byte{inward(fragment(packet, 0, 1480)), inward(fragment(packet, 1480, 2960)), inward(fragment(packet, 2960, 3008))}
	r := newRig(t, true)
	r.attachThree()
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		r.arrive(pieces[order[0]], pieces[order[1]], pieces[order[2]])
		assert.Equal(t, pattern(3000), only[*layers.UDP](t, r.ends[1].got()).Payload)
	}
	r.arrive(pieces[0], inward(fragment(packet, 8, 2960)), pieces[1], pieces[2])
	for _, e := range r.ends {
		assert.Empty(t, e.got())
	}
	assert.EqualValues(t, 2, r.TakeCounters()["drop_fragment"])
}

func TestEachFlowKeepsToOneQueue(t *testing.T) {
	r := newRig(t, true)
	app, ends := &App{Slot: 1}, []*end{}
	for range 4 {
		memory, e := make([]byte, ringlink.Size(256<<10)), &end{rig: r}
		q, err := NewQueue(fetchcache.Wrap(memory), func() {})
		require.NoError(t, err)
		e.Queue, err = ringlink.NewQueue(memory, ringlink.Left, e)
		require.NoError(t, err)
		app.Queues, ends = append(app.Queues, q), append(ends, e)
	}
	r.Add(app)
	r.hold(80, 1)
	for port := range uint16(400) {
		r.arrive(inward(tcp(at(peer, 40000+port), at(shared, 80), wire.SYN, nil)), inward(tcp(at(peer, 40000+port), at(shared, 80), wire.ACK, pattern(9))))
	}
	for _, e := range ends {
		frames := e.got()
		require.InDelta(t, 200, len(frames), 80)
		for i := 0; i < len(frames); i += 2 {
			require.Same(t, e, ends[control.QueueOf(80, at(peer, uint16(layerOf[*layers.TCP](frames[i]).SrcPort)), len(ends))], "as the application foresees")
			require.Equal(t, layerOf[*layers.TCP](frames[i]).SrcPort, layerOf[*layers.TCP](frames[i+1]).SrcPort)
		}
	}
}

func FuzzInbound(f *testing.F) {
	for _, c := range arrivals() {
		f.Add(c.frame, c.frame)
	}
	packet := udp(at(peer, 9), at(shared, honestPort), pattern(24))
	f.Add(inward(fragment(packet, 16, 32)), inward(fragment(packet, 0, 16)))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r := newRig(t, true)
		r.attachThree()
		r.arrive(first, second, withHeaderChecksum(first), withHeaderChecksum(second))
		for i, port := range []uint16{suspectPort, honestPort} {
			r.ends[i].each(func(frame nic.Frame) {
				if packet := wire.IPv6(frame.Data[nic.HeaderLen:]); packet[0]>>4 == 6 {
					require.Equal(t, shared6, packet.Dst())
					ports, proto, _ := wire.ViewQuote6(packet)
					if proto == wire.ProtoICMPv6 {
						ports, _, _ = wire.ViewQuote6(wire.IPv6(ports[wire.ICMPLen:]))
						require.Equal(t, port, ports.SrcPort())
					} else {
						require.Equal(t, port, ports.DstPort())
					}
					return
				}
				packet := wire.IPv4(frame.Data[nic.HeaderLen:])
				require.Equal(t, shared, packet.Dst())
				if packet.Protocol() == wire.ProtoICMP {
					require.Equal(t, port, wire.Quote(wire.IPv4(packet.Payload()[wire.ICMPLen:]).Payload()).SrcPort())
				} else {
					require.Equal(t, port, wire.Quote(packet.Payload()).DstPort())
				}
			})
		}
	})
}

// withHeaderChecksum lets a fuzzer's frame past the first check.
func withHeaderChecksum(frame []byte) []byte {
	if len(frame) < transportStart || frame[nic.HeaderLen]>>4 == 6 {
		return frame
	}
	frame = edited(frame, 24, 0, 0)
	wire.Finish(frame[nic.HeaderLen:transportStart], 10)
	return frame
}
