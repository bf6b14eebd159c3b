package forward

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/nic/wire"
)

type rule struct {
	name        string
	addr        netip.Addr
	frame       []byte
	segmentSize int
	want        counter
}

func rules() []rule { return slices.Concat(rules4(), rules6()) }

func rules4() []rule {
	us, own, them := at(shared, suspectPort), at(private, 80), at(peer, 9)
	packet := udp(us, them, pattern(32))
	good, data := outward(packet), func(n int) []byte { return outward(tcp(us, them, wire.ACK, pattern(n))) }
	const request, reply = layers.ARPRequest, layers.ARPReply
	return []rule{
		{"UDP", shared, good, 0, sent},
		{"TCP that fills the MTU", shared, data(1460), 0, sent},
		{"the most segments", shared, data(64 * 256), 256, sent},
		{"the longest frame", shared, data(65535 - 40), 1460, sent},
		{"a needless segment size", shared, good, 100, sent},
		{"an ARP question", shared, arp(request, ourMAC, shared, peer), 0, sent},

		{"foreign MAC", shared, edited(good, 6, peerMAC[:]...), 0, dropSpoofed},
		{"foreign address", shared, outward(udp(at(stranger, suspectPort), them, nil)), 0, dropSpoofed},
		{"a neighbour's port", shared, outward(tcp(at(shared, honestPort), them, wire.RST, nil)), 0, dropSpoofed},
		{"a neighbour's port, locally", shared, local4(udp(at(shared, honestPort), at(shared, honestPort), nil)), 0, dropSpoofed},
		{"a free port", shared, outward(udp(at(shared, 5), them, nil)), 0, dropSpoofed},
		{"a port held only for TCP", shared, outward(udp(at(shared, 6), them, nil)), 0, dropSpoofed},
		{"handing back a neighbour's", shared, handBack(udp(them, at(shared, honestPort), nil)), 0, dropSpoofed},
		{"handing back another address", shared, handBack(udp(them, at(stranger, suspectPort), nil)), 0, dropSpoofed},

		{"VLAN tag", shared, ethernet(peerMAC, ourMAC, 0x8100, slices.Concat([]byte{0, 5, 8, 0}, packet)), 0, dropForbidden},
		{"outer VLAN tag", shared, edited(good, 12, 0x88, 0xa8), 0, dropForbidden},
		{"IPv4 as IPv6", shared, edited(good, 12, 0x86, 0xdd), 0, dropMalformed},
		{"a tunnel", shared, edited(good, 23, byte(layers.IPProtocolGRE)), 0, dropForbidden},
		{"source route", shared, outward(udp(us, them, nil, sourceRoute)), 0, dropForbidden},
		{"first fragment", shared, outward(fragment(packet, 0, 16)), 0, sent},
		{"a fragment out of turn", shared, outward(fragment(packet, 8, 40)), 0, dropFragment},
		{"a fragment of TCP", shared, outward(fragment(tcp(us, them, wire.SYN, pattern(32)), 0, 24)), 0, dropForbidden},
		{"a neighbour's first fragment", shared, outward(fragment(udp(at(shared, honestPort), them, pattern(32)), 0, 16)), 0, dropSpoofed},
		{"broadcast", shared, edited(edited(good, 33, 255), 0, wire.Broadcast[:]...), 0, sent},
		{"broadcast TCP", shared, edited(edited(data(0), 33, 255), 0, wire.Broadcast[:]...), 0, dropForbidden},
		{"a group", shared, edited(edited(good, 30, 239, 0, 0, 5), 0, 1, 0, 0x5e, 0, 0, 5), 0, sent},
		{"a DHCP offer", private, edited(outward(udp(at(private, 67), at(wire.LimitedBroadcast, 68), nil)), 0, wire.Broadcast[:]...), 0, dropForbidden},
		{"the subnet's broadcast address", shared, edited(good, 33, 255), 0, dropForbidden},
		{"broadcast MAC", shared, edited(good, 0, wire.Broadcast[:]...), 0, dropForbidden},
		{"multicast", shared, edited(good, 30, 224, 0, 0, 5), 0, dropForbidden},
		{"loopback", shared, edited(good, 30, 127, 0, 0, 1), 0, dropForbidden},
		{"ICMP", shared, outward(icmp(shared, peer, layers.ICMPv4TypeEchoReply, 0, nil)), 0, dropForbidden},

		{"ARP reply", shared, arp(reply, ourMAC, shared, peer), 0, dropForbidden},
		{"ARP announcement", shared, arp(request, ourMAC, shared, shared), 0, dropForbidden},
		{"ARP as the gateway", shared, arp(request, ourMAC, peer, stranger), 0, dropSpoofed},
		{"ARP with a foreign MAC inside", shared, edited(arp(request, ourMAC, shared, peer), 22, peerMAC[:]...), 0, dropSpoofed},
		{"ARP to a group", shared, edited(arp(request, ourMAC, shared, peer), 0, 1, 0x80, 0xc2), 0, dropForbidden},
		{"ARP handed back", shared, edited(arp(request, ourMAC, shared, peer), 0, wire.HandBack[:]...), 0, dropForbidden},

		{"runt", shared, good[:13], 0, dropMalformed},
		{"cut ARP", shared, arp(request, ourMAC, shared, peer)[:41], 0, dropMalformed},
		{"cut packet", shared, good[:len(good)-1], 0, dropMalformed},
		{"trailer", shared, append(slices.Clone(good), 0), 0, dropMalformed},
		{"false UDP length", shared, edited(good, 38, 0, 9), 0, dropMalformed},
		{"TCP header past the end", shared, edited(data(0), 46, 0xf0), 0, dropMalformed},

		{"over the MTU", shared, data(1461), 0, dropSegmentation},
		{"over the MTU, in one segment", shared, data(1461), 2000, dropSegmentation},
		{"segments over the MTU", shared, data(4000), 1461, dropSegmentation},
		{"tiny segments", shared, data(1000), 255, dropSegmentation},
		{"too many segments", shared, data(64*256 + 1), 256, dropSegmentation},
		{"segmented UDP", shared, outward(udp(us, them, pattern(4000))), 1000, dropSegmentation},
		{"segmented SYN", shared, outward(tcp(us, them, wire.SYN, pattern(4000))), 1000, dropSegmentation},

		{"any port", private, outward(udp(own, them, nil)), 0, sent},
		{"its announcement", private, arp(request, ourMAC, private, private), 0, sent},
		{"its ARP reply", private, arp(reply, ourMAC, private, peer), 0, sent},
		{"echo reply", private, outward(icmp(private, peer, layers.ICMPv4TypeEchoReply, 0, nil)), 0, sent},
		{"its refusal", private, outward(icmp(private, peer, 3, 3, udp(them, own, nil))), 0, sent},
		{"another's refusal", private, outward(icmp(private, peer, 3, 3, udp(them, us, nil))), 0, dropForbidden},
		{"fragmentation needed", private, outward(icmp(private, peer, 3, 4, udp(them, own, nil))), 0, dropForbidden},
		{"redirect", private, outward(icmp(private, peer, layers.ICMPv4TypeRedirect, 1, udp(them, own, nil))), 0, dropForbidden},
		{"router advertisement", private, outward(icmp(private, peer, layers.ICMPv4TypeRouterAdvertisement, 0, pattern(8))), 0, dropForbidden},
		{"the shared address", private, good, 0, dropSpoofed},
		{"a claim to the shared address", private, arp(reply, ourMAC, shared, peer), 0, dropSpoofed},
		{"handing back", private, handBack(udp(them, own, nil)), 0, dropSpoofed},
	}
}

func rules6() []rule {
	us, own, them, group := at(shared6, suspectPort), at(private6, 80), at(peer6, 9), netip.MustParseAddr("ff02::fb")
	packet, data := udp(us, them, pattern(32)), func(n int) []byte { return outward(tcp(us, them, wire.ACK, pattern(n))) }
	good, question := outward(packet), solicitation(ourMAC, shared6, peer6)
	router, redirect := icmp6(private6, peer6, 255, 134, 0, make([]byte, 12)), icmp6(private6, peer6, 255, 137, 0, make([]byte, 36))
	claim := advertisement(ourMAC, private6, peer6, shared6, override)
	all := []rule{
		{"UDP", shared6, good, 0, sent},
		{"TCP that fills the MTU", shared6, data(1440), 0, sent},
		{"over the MTU", shared6, data(1441), 0, dropSegmentation},
		{"a super-frame", shared6, data(60_000), 1440, sent},
		{"segments over the MTU", shared6, data(4000), 1441, dropSegmentation},
		{"a group", shared6, edited(outward(udp(us, at(group, 9), nil)), 0, 0x33, 0x33, 0, 0, 0, 0xfb), 0, sent},
		{"a group at another's MAC", shared6, outward(udp(us, at(group, 9), nil)), 0, dropForbidden},
		{"loopback", shared6, outward(udp(us, at(netip.IPv6Loopback(), 9), nil)), 0, dropForbidden},
		{"a mapped destination", shared6, edited(good, 38, netip.AddrFrom16(peer.As16()).AsSlice()...), 0, dropForbidden},
		{"a mapped source", shared6, edited(good, 22, netip.AddrFrom16(shared.As16()).AsSlice()...), 0, dropSpoofed},
		{"foreign address", shared6, outward(udp(at(stranger6, suspectPort), them, nil)), 0, dropSpoofed},
		{"a neighbour's port", shared6, outward(udp(at(shared6, honestPort), them, nil)), 0, dropSpoofed},
		{"handing back a neighbour's", shared6, handBack(udp(them, at(shared6, honestPort), nil)), 0, dropSpoofed},
		{"handing back a fragment", shared6, handBack(fragment(udp(them, us, pattern(32)), 0, 16)), 0, dropForbidden},
		{"trailer", shared6, append(slices.Clone(good), 0), 0, dropMalformed},
		{"first fragment", shared6, outward(fragment(packet, 0, 16)), 0, sent},
		{"a ragged fragment", shared6, outward(fragment(packet, 0, 17)), 0, dropFragment},
		{"a fragment out of turn", shared6, outward(fragment(packet, 8, 40)), 0, dropFragment},
		{"an atomic fragment", shared6, outward(fragment(packet, 0, 40)), 0, dropForbidden},
		{"echo reply", shared6, outward(icmp(shared6, peer6, 129, 0, nil)), 0, dropForbidden},

		{"a solicitation", shared6, question, 0, sent},
		{"a solicitation as the gateway", shared6, solicitation(ourMAC, peer6, stranger6), 0, dropSpoofed},
		{"a solicitation with a foreign MAC inside", shared6, edited(question, 80, peerMAC[:]...), 0, dropSpoofed},
		{"a solicitation to all", shared6, edited(question, 38, wire.AllNodes.AsSlice()...), 0, dropForbidden},
		{"a probe, which would take an address from its host", shared6, ethernet(peerMAC, ourMAC, wire.TypeIPv6,
			icmp6(netip.IPv6Unspecified(), wire.SolicitedNode(peer6), 255, 135, 0, append(make([]byte, 4), peer6.AsSlice()...))), 0, dropSpoofed},
		{"an advertisement", shared6, outward(advertisement(ourMAC, shared6, peer6, shared6, override)), 0, dropForbidden},

		{"any port", private6, outward(udp(own, them, nil)), 0, sent},
		{"its advertisement", private6, outward(advertisement(ourMAC, private6, peer6, private6, solicited)), 0, sent},
		{"its announcement", private6, outward(advertisement(ourMAC, private6, wire.AllNodes, private6, override)), 0, sent},
		{"its advertisement as a router", private6, outward(advertisement(ourMAC, private6, peer6, private6, asRouter)), 0, dropForbidden},
		{"its advertisement of a foreign MAC", private6, outward(advertisement(peerMAC, private6, peer6, private6, override)), 0, dropSpoofed},
		{"a claim to the shared address", private6, outward(claim), 0, dropSpoofed},
		{"echo reply", private6, outward(icmp(private6, peer6, 129, 0, nil)), 0, sent},
		{"its refusal", private6, outward(icmp(private6, peer6, 1, 4, udp(them, own, nil))), 0, sent},
		{"another's refusal", private6, outward(icmp(private6, peer6, 1, 4, udp(them, us, nil))), 0, dropForbidden},
		{"too big", private6, outward(icmp(private6, peer6, 2, 0, udp(them, own, nil))), 0, dropForbidden},
		{"router advertisement", private6, outward(router), 0, dropForbidden},
		{"redirect", private6, outward(redirect), 0, dropForbidden},
	}
	for name, message := range map[string][]byte{"a claim": claim, "a router advertisement": router, "a redirect": redirect, "UDP": udp(own, them, pattern(32))} {
		for _, kind := range []layers.IPProtocol{0, 43, 44, 51, 60} {
			hidden := extended(message, kind)
			all = append(all, rule{name + " behind " + kind.String(), private6, outward(hidden), 0, dropForbidden},
				rule{name + " in a fragment, behind " + kind.String(), private6, outward(fragment(hidden, 0, 16)), 0, dropForbidden})
		}
		if name != "UDP" {
			all = append(all, rule{name + " in a fragment", private6, outward(fragment(message, 0, 8)), 0, dropForbidden})
		}
	}
	return all
}

func TestRules(t *testing.T) {
	for _, c := range rules() {
		t.Run(c.addr.String()+"/"+c.name, func(t *testing.T) {
			r := newRig(t, true)
			e, neighbour := r.attach(1, c.addr, suspectPort), r.attach(2, shared, honestPort)
			r.ports.Set(wire.ProtoTCP, 6, 1)
			e.post(c.frame, c.segmentSize)
			r.settle()
			assert.Equal(t, map[string]uint64{counterNames[c.want]: 1}, r.TakeCounters())
			assert.Empty(t, neighbour.got())
			assert.False(t, neighbour.app.HasDrops())
			assert.True(t, e.Drained())
			if c.want != sent {
				own := map[string]uint64{}
				e.app.TakeDrops(own)
				assert.Equal(t, map[string]uint64{counterNames[c.want]: 1}, own)
				assert.Empty(t, r.wire)
				return
			}
			require.Len(t, r.wire, 1)
			assert.Empty(t, (&judge{addr: c.addr, link: r.link.info}).onWire(r.wire[0]))
		})
	}
}

func FuzzRingRecords(f *testing.F) {
	for _, c := range rules() {
		if len(c.frame) < 5000 {
			next := record(c.frame, uint16(c.segmentSize))
			f.Add(next, ringmem.RecordLen(len(c.frame)), uint32(0), twin(c.addr)[0] == private, len(next)%4 < 2)
		}
	}
	f.Add([]byte{0xff, 0xff, 0xff, 0xff}, uint32(1<<31), uint32(ringmem.MinData-1), false, false)
	f.Fuzz(func(t *testing.T, records []byte, waiting, tail uint32, dedicated, offloads bool) {
		r, addr := newRig(t, offloads), shared
		if dedicated {
			addr = private
		}
		h, neighbour := hostile{end: r.attach(1, addr, suspectPort)}, r.attach(2, shared, honestPort)
		h.word(ringmem.Tail).Store(tail)
		h.word(ringmem.Head).Store(tail + waiting)
		offset, room := h.app.Queues[0].place(tail &^ (ringmem.Align - 1))
		copy(h.memory[offset:][:room], records)
		r.start(r.ports)
		r.responder.answers = nil // its announcements
		r.settle()
		j := judge{addr: addr, link: r.link.info}
		for _, frame := range r.wire {
			require.Empty(t, j.onWire(frame))
		}
		neighbour.each(func(frame nic.Frame) { require.Empty(t, j.anywhere(frame.Data)) })
		require.Equal(t, (tail+waiting)&^(ringmem.Align-1), h.app.Queues[0].read, "all was dealt with")
	})
}
