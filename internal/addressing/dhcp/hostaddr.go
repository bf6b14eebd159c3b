package dhcp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/duet/duet/internal/system/kernelsocket"
)

// ErrHostsOwn is the error of [RefuseHostAddr].
var ErrHostsOwn = errors.New("is the host's own")

// RefuseHostAddr is a [Config.Check] against a server that tells clients apart by hardware
// address alone. Such a server offers the host's own lease, and XDP would then take the host's traffic.
func RefuseHostAddr(offered netip.Addr) error {
	// In a program that `duet go` built, net.InterfaceAddrs would list Duet's own addresses too, and wait for this very lease.
	interfaces, _ := net.Interfaces() // if they cannot be listed, no offer is refused
	for _, ifi := range interfaces {
		if ifi.Index == kernelsocket.DuetInterfaceIndex {
			continue
		}
		addrs, _ := ifi.Addrs()
		for _, addr := range addrs {
			if own, ok := addr.(*net.IPNet); ok && own.IP.Equal(offered.AsSlice()) {
				return fmt.Errorf("%s %w", offered, ErrHostsOwn)
			}
		}
	}
	return nil
}
