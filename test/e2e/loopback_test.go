//go:build linux

package e2e

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// With --addr host, netd reserves the program's ports in the same kernel in which the program binds loopback.
func TestAWildcardOnNetdsHostAddressServesLoopback(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{KernelAddr: true})
	st, ns := r.startNetd(t, "--addr", "host").attachStack(t), r.server.Namespace
	for _, address := range []string{":8080", ":0"} {
		ln := testrig.In(t, ns, func() (net.Listener, error) { return st.Listen("tcp", address) })
		for _, host := range []string{"127.0.0.1", "127.0.1.1", "127.200.3.4", "[::1]"} {
			to := fmt.Sprint(host, ":", ln.Addr().(*net.TCPAddr).Port)
			client := testrig.In(t, ns, func() (net.Conn, error) { return net.DialTimeout("tcp", to, patience) })
			server, err := ln.Accept()
			require.NoError(t, err)
			assert.Equal(t, to, server.LocalAddr().String())
			_, _ = client.Close(), server.Close()
		}
	}
}
