package links

import (
	"net"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/unixmsg"
)

// accessRights says which other processes could open a link that this one can.
type accessRights struct {
	privileged bool // this process has CAP_NET_ADMIN, which the link may have needed
	// A TAP device that lasts may have an owner or a group. Zero is none.
	owner, group uint32
}

func (n Name) accessRights() (r accessRights) {
	proofs := provePrivilege("")
	unixmsg.CloseAll(proofs)
	r.privileged = len(proofs) > 0
	if found, err := netlink.LinkByName(n.Device); n.Kind == "tap" && err == nil {
		if tap, isTAP := found.(*netlink.Tuntap); isTAP {
			r.owner, r.group = tap.Owner, tap.Group
		}
	}
	return r
}

// admit reports whether the peer of the named socket has the right to open the link.
func (r accessRights) admit(peer credentials, proofs []int, ownName string) bool {
	owns := (r.owner != 0 || r.group != 0) && (r.owner == 0 || int(r.owner) == peer.UID) && (r.group == 0 || peer.isIn(r.group))
	return owns || !r.privileged && isSameUserOrRoot(peer) || len(proofs) == 1 && provesPrivilege(proofs[0], ownName)
}

// isSameUserOrRoot reports whether the peer is this process's user, or root.
func isSameUserOrRoot(peer credentials) bool { return peer.UID == 0 || peer.UID == os.Geteuid() }

func proofPrefix(verifier string) string { return "@duet/proof/" + digest(verifier) + "/" }

// provePrivilege returns one descriptor if this process has CAP_NET_ADMIN, and else none. It is a socket
// with SO_DEBUG, which takes that capability in the first user namespace (socket(7)). Unlike a look at
// the peer's pid, this works between containers and cannot be raced. The socket is named for the
// verifier's, so that whoever receives it cannot show it to another.
func provePrivilege(verifier string) []int {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DEBUG, 1) != nil || unix.Bind(fd, &unix.SockaddrUnix{Name: proofPrefix(verifier) + randomPart()}) != nil {
		_ = unix.Close(fd)
		return nil
	}
	return []int{fd}
}

func provesPrivilege(fd int, verifier string) bool {
	debug, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DEBUG)
	addr, _ := unix.Getsockname(fd)
	named, isUnix := addr.(*unix.SockaddrUnix)
	return debug != 0 && isUnix && strings.HasPrefix(named.Name, proofPrefix(verifier))
}

// credentials are those of a socket's peer when it connected or listened.
type credentials struct {
	peercred.Peer
	groups []uint32
}

func (c credentials) isIn(group uint32) bool {
	return c.GID == int(group) || slices.Contains(c.groups, group)
}

func peerOf(c *net.UnixConn) (peer credentials, err error) {
	peer.Peer, err = peercred.Of(c)
	if err != nil {
		return peer, err
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return peer, err
	}
	err = raw.Control(func(fd uintptr) { peer.groups = peerGroups(fd) })
	return peer, err
}

// peerGroups returns none for a peer that has more than 256.
func peerGroups(fd uintptr) []uint32 {
	var groups [256]uint32
	size := uint32(unsafe.Sizeof(groups))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS, uintptr(unsafe.Pointer(&groups)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return nil
	}
	return groups[:size/4]
}
