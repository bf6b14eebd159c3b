package hostnet

import (
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/netdev"
	"github.com/duet/duet/nic/wire"
)

// An announcement is not acknowledged, so it is sent several times (RFC 5227 section 2.3).
const (
	announcements     = 3
	announcementPause = time.Second
)

// An announcer tells the neighbours of a new hardware address. By default the kernel does not, and they would go on
// sending to the old one for up to a minute.
type announcer struct {
	mac  nic.MAC
	left int
	due  <-chan time.Time // It is nil while nothing is due.
}

// follow starts the announcements if the hardware address has changed. They wait for the carrier.
func (a *announcer) follow(iface kernelInterface) {
	if iface.mac != a.mac && a.mac != (nic.MAC{}) {
		a.left, a.due = announcements, nil
	}
	a.mac = iface.mac
	switch {
	case !iface.carrier:
		a.due = nil
	case a.left > 0 && a.due == nil:
		a.due = time.After(0)
	}
}

// announce sends the announcement that is due.
func (a *announcer) announce(iface kernelInterface, addrs []netip.Prefix) error {
	a.left--
	a.due = nil
	if a.left > 0 {
		a.due = time.After(announcementPause)
	}
	if _, here := netdev.Find(iface.index, iface.mac); !here {
		return nil // It has changed again, or a socket made here would be in another namespace.
	}
	// The socket is not kept, because closing one delays a process's exit by about 10 ms.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("create a packet socket", err)
	}
	defer unix.Close(fd)
	for _, prefix := range addrs {
		if frame := announcementOf(iface, prefix); frame != nil {
			err = errors.Join(err, unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: iface.index}))
		}
	}
	return err
}

// announcementOf returns nil for an IPv4 address without a subnet. Several hosts may have such an address behind a
// load balancer, and none of them may claim it.
func announcementOf(iface kernelInterface, prefix netip.Prefix) wire.Ethernet {
	switch addr := prefix.Addr(); {
	case addr.Is6(): // RFC 4861 section 7.2.6
		m := wire.ND{Type: wire.NeighbourAdvertisement, Target: addr, MAC: iface.mac, Override: true, Router: iface.router6}
		return wire.AppendNDFrame(nil, wire.GroupMAC(wire.AllNodes), iface.mac, addr, wire.AllNodes, m)
	case prefix.IsSingleIP():
		return nil
	default:
		return wire.AppendARPFrame(nil, wire.Broadcast, iface.mac, wire.ARP{SenderMAC: iface.mac, Sender: addr, Target: addr})
	}
}
