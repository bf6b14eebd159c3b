//go:build linux && (amd64 || arm64)

package sockets

import (
	"context"
	"net"
	"sync"

	"github.com/duet/duet/libos/internal/defaultstack"
)

// Resolves reports whether package net must use Go's own resolver and [DialNameServer]. The C library's would ask through the kernel.
func Resolves() bool { return testStack == nil && !currentEnvironment().KernelSockets }

// DialNameServer is the Dial of a [net.Resolver]. It replaces the servers of /etc/resolv.conf as libos does.
func DialNameServer(ctx context.Context, network, server string) (net.Conn, error) {
	return nameServerDialer()(ctx, network, server)
}

var nameServerDialer = sync.OnceValue(func() defaultstack.DialFunc {
	return defaultstack.Access.NameServerDialer(new(net.Dialer).DialContext)
})
