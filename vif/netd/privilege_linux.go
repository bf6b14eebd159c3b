package netd

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/vif/internal/control"
)

// mayBindLowPorts applies the kernel's rule to a peer: root, or CAP_NET_BIND_SERVICE.
func mayBindLowPorts(peer control.Peer) bool {
	if peer.UID == 0 || peer.PID == 0 {
		return peer.UID == 0
	}
	var sets [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(peer.PID)}
	if unix.Capget(&header, &sets[0]) != nil || sets[0].Effective&(1<<unix.CAP_NET_BIND_SERVICE) == 0 {
		return false
	}
	// Anyone has every capability in a user namespace of their own making, and the
	// pid may by now be another user's. A process cannot leave a namespace for its
	// parent, so these checks hold for the moment of the one above.
	folder := fmt.Sprintf("/proc/%d", peer.PID)
	process, err := os.Stat(folder)
	if err != nil || int(process.Sys().(*syscall.Stat_t).Uid) != peer.UID {
		return false
	}
	theirs, _ := os.Readlink(folder + "/ns/user")
	ours, err := os.Readlink("/proc/self/ns/user")
	return err == nil && theirs == ours
}
