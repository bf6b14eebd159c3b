//go:build !linux

package nfs

import "net/netip"

// localClientIsPrivileged has only the client's reserved port to go by on this system.
func localClientIsPrivileged(_, _ netip.AddrPort) bool { return true }
