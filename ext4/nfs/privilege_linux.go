package nfs

import (
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
)

// localClientIsPrivileged looks more closely at a loopback client with a reserved port. Container runtimes
// often let every user bind those, and the port then proves nothing, so the owner of the socket decides.
func localClientIsPrivileged(client, server netip.AddrPort) bool {
	firstFree, err := strconv.Atoi(sysfs.Host.Read("/proc/sys/net/ipv4/ip_unprivileged_port_start"))
	if err == nil && int(client.Port()) < firstFree {
		return true
	}
	isClients := func(s *netlink.Socket) bool {
		// A socket that its owner has closed has no inode, and is listed as root's.
		return s.INode != 0 && endpoint(s.ID.Source, s.ID.SourcePort) == client && endpoint(s.ID.Destination, s.ID.DestinationPort) == server
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := netlink.SocketDiagTCP(family) // a client that cannot be found is refused
		if i := slices.IndexFunc(sockets, isClients); i >= 0 {
			return sockets[i].UID == 0 || int(sockets[i].UID) == os.Geteuid()
		}
	}
	return false
}

func endpoint(ip []byte, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), port)
}
