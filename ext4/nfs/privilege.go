package nfs

import (
	"log/slog"
	"net"
	"os"
	"syscall"

	"github.com/duet/duet/internal/system/peercred"
)

// firstUnreservedPort is the lowest port that a process without privilege can bind.
const firstUnreservedPort = 1024

// trusts reports whether the client on conn may state its own user. A kernel's
// client proves that it is one by its reserved port, as RFC 2623, section 2.1, describes.
func (s *server) trusts(conn net.Conn) bool {
	if s.insecure {
		return true
	}
	switch addr := conn.RemoteAddr(); addr.Network() {
	case "pipe": // the client is this program
		return true
	case "unix":
		socket, ok := conn.(syscall.Conn)
		if !ok {
			return false
		}
		peer, err := peercred.Of(socket)
		return err == nil && (peer.UID == 0 || peer.UID == os.Geteuid())
	default:
		client := addrPort(addr)
		reserved := client.Port() != 0 && client.Port() < firstUnreservedPort
		return reserved && (!client.Addr().IsLoopback() || localClientIsPrivileged(client, addrPort(conn.LocalAddr())))
	}
}

// refuseUntrusted answers a call that acts for a user, from a client that may not name one.
func (c *call) refuseUntrusted() []byte {
	c.server.refusals.log("nfs: refused a client without privilege; connect as root from a port below 1024, "+
		"or let every user act as any other with --insecure (Config.Insecure)", slog.Any("client", c.connection.client))
	return c.deny(deniedAuth, authTooWeak)
}
