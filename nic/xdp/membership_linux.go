package xdp

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// maxListed is the most groups that the device is given one by one. Above that
// it is asked for all multicast, as its own list would overflow.
const maxListed = 64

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
			want[groupMAC(addr)] = true
		}
	}
	if len(want) > maxListed {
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

// groupMAC follows RFC 1112 section 6.4 and RFC 2464 section 7.
func groupMAC(group netip.Addr) nic.MAC {
	a := group.As16()
	if group.Is4() {
		return nic.MAC{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}
	}
	return nic.MAC{0x33, 0x33, a[12], a[13], a[14], a[15]}
}
