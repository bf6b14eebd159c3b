package netd

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/peercred"
)

// mayBindLowPorts applies the kernel's rule to a peer: root, or CAP_NET_BIND_SERVICE.
func mayBindLowPorts(peer peercred.Peer) bool {
	if peer.UID == 0 || peer.PID == 0 {
		return peer.UID == 0
	}
	var sets [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(peer.PID)}
	if unix.Capget(&header, &sets[0]) != nil || sets[0].Effective&(1<<unix.CAP_NET_BIND_SERVICE) == 0 {
		return false
	}
	// Any user has every capability in a user namespace that it has made, and the pid may by now belong to another
	// user's process. A process cannot move to a parent namespace, so if these checks pass now, they also held when the
	// capability was read.
	folder := fmt.Sprintf("/proc/%d", peer.PID)
	process, err := os.Stat(folder)
	if err != nil || int(process.Sys().(*syscall.Stat_t).Uid) != peer.UID {
		return false
	}
	theirs, _ := os.Readlink(folder + "/ns/user")
	ours, err := os.Readlink("/proc/self/ns/user")
	return err == nil && theirs == ours
}

// mayActForOthers reports whether netd can make sockets that belong to other users and groups.
func mayActForOthers() bool {
	const needed = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	var sets [2]unix.CapUserData
	return unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil && sets[0].Effective&needed == needed
}
