//go:build !linux

package lease

import "syscall"

// A Lease exists only on Linux.
type Lease struct{}

// Take returns nil, because the system has no leases.
func Take(syscall.RawConn, func(admit func())) *Lease { return nil }

func (*Lease) Enter() (term uint64, err error) { return 0, nil }
func (*Lease) Leave()                          {}
func (*Lease) Close()                          {}
