//go:build linux

package e2e

import (
	"io"
	"net"
	"net/netip"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

func TestHostKeepsItsShareOfTheInterface(t *testing.T) {
	for _, l := range []link{xdpLink, afPacketLink} {
		runOn(t, l, func(t *testing.T, l link) {
			testenv.NeedPrograms(t, "wrk")
			r := newRig(t, l, testnet.VethOptions{KernelAddr: true})
			host := netip.AddrPortFrom(testnet.KernelAddr.Addr(), 80) // Duet's port, too
			serveEcho(t, r.server.Namespace, host)
			session := r.dial(t, "tcp", host)
			requireHost := func() {
				requireEcho(t, session, 10_000)
				fresh := r.dial(t, "tcp", host)
				requireEcho(t, fresh, 100)
				require.NoError(t, fresh.Close())
			}
			requireHost()

			hello := r.start(t, "hello", "--listen", ":80")
			load := spawn(t, r.client.Namespace, exec.Command("wrk", "-t1", "-c64", "-d1s", duetURL))
			for load.running() {
				requireHost()
				time.Sleep(pollStep)
			}
			assert.Regexp(t, `Requests/sec:\s+[1-9]`, load.stdout.String())
			assert.Equal(t, greeting, curl(t, r.client.Namespace, duetURL))

			hello.kill()
			requireHost()
		})
	}
}

func serveEcho(t *testing.T, ns *testnet.Namespace, addr netip.AddrPort) {
	t.Helper()
	ln := testrig.In(t, ns, func() (net.Listener, error) { return net.Listen("tcp", addr.String()) })
	t.Cleanup(func() { _ = ln.Close() })
	go func() {
		for {
			c, err := ln.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				_, _ = io.Copy(c, c)
			}()
		}
	}()
}
