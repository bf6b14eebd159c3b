package forward

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
)

func requireAdvertises(t *testing.T, frames [][]byte, target netip.Addr, mac nic.MAC) {
	t.Helper()
	m := only[*layers.ICMPv6NeighborAdvertisement](t, frames)
	require.Equal(t, target, addrOf(m.TargetAddress))
	require.Equal(t, layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: mac[:]}}, m.Options)
}

func TestNetdSpeaksForTheSharedIPv6Address(t *testing.T) {
	r := newRig(t, false)
	r.arrive(solicitation(peerMAC, peer6, shared6), solicitation(peerMAC, peer6, stranger6))
	requireAdvertises(t, r.sent(), shared6, ourMAC)
	r.arrive(inward(icmp(peer6, shared6, 128, 0, pattern(1000))))
	assert.Equal(t, [][]byte{outward(icmp(shared6, peer6, 129, 0, pattern(1000)))}, r.sent())
}

func TestAdvertisementsReachOnlyWhoAsked(t *testing.T) {
	r := newRig(t, true)
	r.attachThree()
	asker := r.ends[0]
	for _, news := range [][]byte{inward(advertisement(peerMAC, peer6, shared6, peer6, solicited)), solicitation(peerMAC, peer6, shared6)} {
		asker.send(solicitation(ourMAC, shared6, peer6))
		r.arrive(news, news)
		requireAdvertises(t, asker.got(), peer6, peerMAC)
	}
	r.sent()
	asker.send(solicitation(ourMAC, shared6, private6))
	requireAdvertises(t, asker.got(), private6, ourMAC)
	assert.Empty(t, r.sent())
	assert.Empty(t, r.ends[1].got())
	assert.Empty(t, r.ends[2].got())
}

func TestAnAnswerMayArriveAtASibling(t *testing.T) {
	r := newRig(t, true)
	other := &rig{TB: t, Forwarder: r.Sibling(), link: &fakeLink{info: r.link.info}}
	other.Start(driver.State{Info: other.link.info}, other.link.Queues(), 0)
	first, second := r.attach(1, shared, 80), other.attach(1, shared)
	first.send(solicitation(ourMAC, shared6, peer6))
	other.arrive(inward(advertisement(peerMAC, peer6, shared6, peer6, solicited)))
	requireAdvertises(t, second.got(), peer6, peerMAC)

	datagram := udp(at(peer, 9), at(shared, 80), pattern(24))
	r.arrive(inward(fragment(datagram, 0, 16)))
	other.arrive(inward(fragment(datagram, 16, 32)))
	assert.Equal(t, pattern(24), only[*layers.UDP](t, second.got()).Payload)
	assert.Empty(t, first.got())
}

func reportedGroups(t *testing.T, frames [][]byte) (groups []netip.Addr) {
	t.Helper()
	for _, frame := range frames {
		if report := layerOf[*layers.MLDv2MulticastListenerReportMessage](frame); report != nil {
			require.True(t, layerOf[*layers.IPv6](frame).SrcIP.IsLinkLocalUnicast())
			for _, record := range report.MulticastAddressRecords {
				groups = append(groups, addrOf(record.MulticastAddress))
			}
		}
	}
	return groups
}

// idle lets the reports be repeated, and discards them.
func (r *rig) idle() {
	for range 4 {
		r.time += time.Second
		r.settle()
	}
	r.sent()
}

func TestADedicatedAddressIsReported(t *testing.T) {
	r := newRig(t, true)
	// Its solicited-node group is that of shared6.
	linkLocal := shared6.As16()
	copy(linkLocal[:8], []byte{0xfe, 0x80, 7: 0})
	r.SetNetwork(netconf.Network{Addrs: append(prefixes(shared), netip.PrefixFrom(netip.AddrFrom16(linkLocal), 64))})
	r.idle()
	r.Add(&App{Slot: 1, Addrs: twin(private)})
	r.time += 10 * time.Millisecond
	r.settle()
	frames := r.sent()
	require.Equal(t, []netip.Addr{wire.SolicitedNode(private6)}, reportedGroups(t, frames))

	query := inward(extended(icmp6(netip.MustParseAddr("fe80::1"), wire.AllNodes, 1, 130, 0, make([]byte, 24)), 0, 5, 2))
	r.idle()
	for range 5 {
		r.arrive(query)
		r.time += 10 * time.Millisecond
		r.settle()
	}
	assert.Equal(t, []netip.Addr{wire.SolicitedNode(shared6), wire.SolicitedNode(private6)}, reportedGroups(t, r.sent()), "once for all five")

	r.idle()
	r.Remove(1)
	r.time += 10 * time.Millisecond
	r.settle()
	assert.Equal(t, []netip.Addr{wire.SolicitedNode(private6)}, reportedGroups(t, r.sent()), "the group is left")
}

func TestOnABorrowedAddressTheHostIsAskedAndLeftAlone(t *testing.T) {
	r := newRig(t, true)
	var wanted []netip.Addr
	r.settings.Solicit = func(addr netip.Addr) { wanted = append(wanted, addr) }
	r.start(r.ports)
	e := r.attach(1, shared, 80)
	e.send(arp(layers.ARPRequest, ourMAC, shared, peer))
	e.send(solicitation(ourMAC, shared6, peer6))
	require.Equal(t, twin(peer), wanted)
	for _, addr := range slices.Clone(wanted) {
		r.SetNeighbour(addr, peerMAC)
	}
	answers := e.got()
	require.Len(t, answers, 2)
	assert.Equal(t, peerMAC[:], only[*layers.ARP](t, answers[:1]).SourceHwAddress)
	requireAdvertises(t, answers[1:], peer6, peerMAC)
	r.arrive(inward(udp(at(peer, 9), at(shared, 22), nil)))
	assert.Empty(t, r.sent())
}
