package forward

import (
	"net/netip"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

func groupFrame(from nic.MAC, group netip.Addr, packet []byte) []byte {
	return ethernet(wire.GroupMAC(group), from, typeOf(packet), packet)
}

func TestGroupsReachThePortsOwnerAndDedicatedMembers(t *testing.T) {
	for _, text := range []string{"239.255.0.1", "ff02::114", "255.255.255.255"} {
		r, group := newRig(t, true), netip.MustParseAddr(text)
		owner, other, member := r.attach(1, shared, 5000), r.attach(2, shared, 6000), r.attach(3, private)
		heard := func() []int { return []int{len(owner.got()), len(other.got()), len(member.got())} }
		from := func(mac nic.MAC, addr netip.Addr, port uint16) []byte {
			return groupFrame(mac, group, udp(at(like(group, addr), port), at(group, 5000), pattern(24)))
		}
		r.arrive(from(peerMAC, peer, 9))
		assert.Equal(t, []int{1, 0, 0}, heard(), text)

		r.SetSubscription(3, control.Subscription{Groups: []netip.Addr{group}})
		if !group.IsMulticast() {
			r.SetSubscription(3, control.Subscription{BroadcastPorts: []uint16{5000}})
		}
		r.arrive(from(peerMAC, peer, 9))
		assert.Equal(t, []int{1, 0, 1}, heard(), text)
		assert.Empty(t, r.sent(), text)

		other.send(from(ourMAC, shared, 6000))
		assert.Equal(t, []int{1, 0, 1}, heard(), text)
		owner.send(from(ourMAC, shared, 5000))
		assert.Equal(t, []int{0, 0, 1}, heard(), "a sender has heard itself")
		assert.Len(t, r.sent(), 2, text)

		own := udp(at(like(group, shared), 5000), at(group, 5000), pattern(24))
		owner.send(groupFrame(ourMAC, group, fragment(own, 0, 16)))
		owner.send(groupFrame(ourMAC, group, fragment(own, 16, 32)))
		assert.Equal(t, []int{0, 0, 1}, heard(), text)

		r.Remove(3)
		successor := r.attach(3, private)
		datagram := udp(at(like(group, peer), 9), at(group, 5000), pattern(24))
		r.arrive(groupFrame(peerMAC, group, fragment(datagram, 16, 32)), groupFrame(peerMAC, group, fragment(datagram, 0, 16)))
		assert.Equal(t, pattern(24), only[*layers.UDP](t, owner.got()).Payload)
		assert.Empty(t, successor.got())
	}
}

func TestCopiesCountAgainstTheSendersShare(t *testing.T) {
	const members = 7
	r, group := newRig(t, true), netip.MustParseAddr("239.255.0.1")
	for slot := range portmap.Slot(members) {
		r.attach(2+slot, private)
		r.SetSubscription(2+slot, control.Subscription{Groups: []netip.Addr{group}})
	}
	r.attach(1, shared, 5000).flood(groupFrame(ourMAC, group, udp(at(shared, 5000), at(group, 5000), nil)), 0)
	r.turn()
	assert.Len(t, r.sent(), quantum/(1+members))
}

func TestTheKeeperGetsOnlyWhatConcernsIt(t *testing.T) {
	r := newRig(t, true)
	var relayed [][]byte
	r.settings = Config{DHCP: true, Relay: func(f nic.Frame) bool {
		relayed = append(relayed, f.Data)
		return true
	}}
	r.start(r.ports)
	r.Send(arp(layers.ARPRequest, ourMAC, shared, peer))
	wanted := [][]byte{
		inward(udp(at(peer, 67), at(stranger, 68), pattern(300))),
		groupFrame(peerMAC, wire.AllNodes, icmp6(netip.MustParseAddr("fe80::1"), wire.AllNodes, 255, 134, 0, make([]byte, 12))),
		groupFrame(peerMAC, wire.AllNodes, advertisement(peerMAC, stranger6, wire.AllNodes, stranger6, override)),
		arp(layers.ARPReply, peerMAC, peer, shared)[:nic.HeaderLen+wire.ARPLen],
		arp(layers.ARPReply, peerMAC, peer, netip.IPv4Unspecified())[:nic.HeaderLen+wire.ARPLen],
	}
	r.arrive(wanted...)
	r.arrive(inward(udp(at(peer, 9), at(shared, 68), nil)), arp(layers.ARPReply, peerMAC, stranger, shared),
		solicitation(peerMAC, peer6, shared6), inward(advertisement(peerMAC, peer6, shared6, peer6, solicited)))
	assert.Equal(t, wanted, relayed)
}
