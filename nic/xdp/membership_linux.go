package xdp

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/multicast"
)

// allMulticast stands for PACKET_MR_ALLMULTI among hardware addresses.
var allMulticast nic.MAC

// A membership makes the device accept multicast frames. It belongs to a packet
// socket that receives nothing (packet(7)), so it goes when the process does.
type membership struct {
	fd, index int
	joined    map[nic.MAC]bool
}

func newMembership(index int) (*membership, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("create a packet socket: %w", err)
	}
	return &membership{fd: fd, index: index, joined: map[nic.MAC]bool{}}, nil
}

// set joins before it leaves, so that there is no gap between a list and all multicast.
func (m *membership) set(roles map[netip.Addr]role) error {
	want := map[nic.MAC]bool{}
	for addr, r := range roles {
		if r == joinedGroup {
			want[multicast.MACs(addr)[0]] = true
		}
	}
	if len(want) > multicast.MaxListed {
		want = map[nic.MAC]bool{allMulticast: true}
	}
	for mac := range want {
		if !m.joined[mac] {
			if err := m.request(unix.PACKET_ADD_MEMBERSHIP, mac); err != nil {
				return fmt.Errorf("have the device accept multicast: %w", err)
			}
			m.joined[mac] = true
		}
	}
	for mac := range m.joined {
		if !want[mac] && m.request(unix.PACKET_DROP_MEMBERSHIP, mac) == nil {
			delete(m.joined, mac)
		}
	}
	return nil
}

func (m *membership) request(option int, mac nic.MAC) error {
	r := unix.PacketMreq{Ifindex: int32(m.index), Type: unix.PACKET_MR_ALLMULTI}
	if mac != allMulticast {
		r.Type, r.Alen = unix.PACKET_MR_MULTICAST, uint16(copy(r.Address[:], mac[:]))
	}
	return unix.SetsockoptPacketMreq(m.fd, unix.SOL_PACKET, option, &r)
}

func (m *membership) close() { _ = unix.Close(m.fd) }
