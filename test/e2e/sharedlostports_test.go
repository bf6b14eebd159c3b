//go:build linux

package e2e

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// While netd is down, a kernel socket takes the program's port on the host's address.
func TestSharedSocketsReportAPortThatWasLost(t *testing.T) {
	r := newHostRig(t)
	n := r.startNetd(t, "--addr", "host")
	st, ns, address := n.attachStack(t), r.server.Namespace, duetIP.String()+":7000"
	ln := testrig.In(t, ns, func() (net.Listener, error) { return st.Listen("tcp", address) })
	c := testrig.In(t, ns, func() (net.PacketConn, error) { return st.ListenPacket("udp", address) })
	kept := testrig.In(t, ns, func() (net.Listener, error) { return st.Listen("tcp", duetIP.String()+":7001") })
	failures := make(chan error, 4)
	for range 2 {
		go func() {
			_, err := ln.Accept()
			failures <- err
		}()
		go func() {
			_, _, err := c.ReadFrom(make([]byte, 1))
			failures <- err
		}()
	}

	n.keeper.stopWith(t, syscall.SIGTERM)
	defer testrig.In(t, ns, func() (net.Listener, error) { return net.Listen("tcp", address) }).Close()
	defer testrig.In(t, ns, func() (net.PacketConn, error) { return net.ListenPacket("udp", address) }).Close()
	n.startKeeper(t)
	for range cap(failures) {
		select {
		case err := <-failures:
			require.ErrorIs(t, err, syscall.EADDRINUSE)
		case <-time.After(patience):
			require.Fail(t, "a socket has not reported its loss")
		}
	}
	_, err := c.WriteTo([]byte{1}, &net.UDPAddr{IP: testnet.ClientAddr.Addr().AsSlice(), Port: 9})
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
	r.dial(t, "tcp", kept.Addr().(*net.TCPAddr).AddrPort())
	_, err = kept.Accept()
	assert.NoError(t, err)
}
