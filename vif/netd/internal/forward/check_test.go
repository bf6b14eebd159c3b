package forward

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/ringmem"
	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

type rule struct {
	name        string
	addr        netip.Addr
	frame       []byte
	segmentSize int
	want        counter
}

func rules() []rule {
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
		{"IPv6", shared, edited(good, 12, 0x86, 0xdd), 0, dropForbidden},
		{"a tunnel", shared, edited(good, 23, byte(layers.IPProtocolGRE)), 0, dropForbidden},
		{"source route", shared, outward(udp(us, them, nil, sourceRoute)), 0, dropForbidden},
		{"first fragment", shared, outward(fragment(packet, 0, 16)), 0, dropForbidden},
		{"overlapping fragment", shared, outward(fragment(packet, 8, 40)), 0, dropForbidden},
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
			f.Add(next, ringmem.RecordLen(len(c.frame)), uint32(0), c.addr == private, len(next)%4 < 2)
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
		r.host.answers = nil // its announcement
		r.settle()
		j := judge{addr: addr, link: r.link.info}
		for _, frame := range r.wire {
			require.Empty(t, j.onWire(frame))
		}
		neighbour.each(func(frame nic.Frame) { require.Empty(t, j.anywhere(frame.Data)) })
		require.Equal(t, (tail+waiting)&^(ringmem.Align-1), h.app.Queues[0].read, "all was dealt with")
	})
}
