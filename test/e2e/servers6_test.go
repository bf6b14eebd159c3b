//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testdisk/nfsclient"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

func newDualStackRig(t *testing.T) *rig {
	r := newRig(t, tapLink, testnet.VethOptions{IPv6: true})
	r.env = append(r.env, "DUET_DIR="+t.TempDir())
	return r
}

func TestNginxlikeProxiesBothFamiliesToAnIPv6Upstream(t *testing.T) {
	t.Parallel()
	r := newDualStackRig(t)
	ln := testrig.In(t, r.client.Namespace, func() (net.Listener, error) { return net.Listen("tcp6", ":9000") })
	upstream := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Header["X-Forwarded-For"], r.Header["X-Real-Ip"], r.Host)
	})}
	go func() { _ = upstream.Serve(ln) }()
	defer upstream.Close()
	config := filepath.Join(t.TempDir(), "site.toml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `access_log = "-"
		[host]
		listen = ["0.0.0.0:80", "[::]:80"]
		proxy = [{ upstreams = "[%s]:9000" }]`, testnet.ClientAddr6.Addr()), 0o644))
	server := r.start(t, "nginxlike", "--config", config)

	clients := []netip.Addr{testnet.ClientAddr.Addr(), testnet.ClientAddr6.Addr()}
	for i, to := range []netip.Addr{duetIP, duetIP6} {
		got := curl(t, r.client.Namespace, fmt.Sprintf("http://%s/", netip.AddrPortFrom(to, 80)))
		assert.Contains(t, got, fmt.Sprintf("[%s] [%[1]s]", clients[i]))
		assert.Contains(t, got, to.String())
	}
	server.stopWith(t, syscall.SIGTERM)
	for _, client := range clients {
		assert.Contains(t, server.stdout.String(), client.String()+" - - [")
	}
}

func TestKVListensOnIPv6(t *testing.T) {
	t.Parallel()
	r := newDualStackRig(t)
	resp, memcache := netip.AddrPortFrom(duetIP6, 6379), netip.AddrPortFrom(duetIP6, 11211)
	kv := r.start(t, "kv", "--resp", resp.String(), "--memcache", "[::]:11211")
	ask := func(to netip.AddrPort, request string) string {
		c := r.dial(t, "tcp", to)
		defer c.Close()
		_, err := io.WriteString(c, request)
		require.NoError(t, err)
		line, err := bufio.NewReader(c).ReadString('\n')
		require.NoError(t, err)
		return line
	}
	assert.Equal(t, ":1\r\n", ask(resp, "INCR n\r\n"))
	assert.Equal(t, "2\r\n", ask(memcache, "incr n 1\r\n"))
	assert.Equal(t, "3\r\n", ask(netip.AddrPortFrom(duetIP, memcache.Port()), "incr n 1\r\n"))
	kv.stopWith(t, syscall.SIGTERM)
}

func TestDiskExportAdmitsAnIPv6Prefix(t *testing.T) {
	t.Parallel()
	r := newDualStackRig(t)
	export := r.start(t, "duet", "disk", "export", testdisk.Format(t, 8<<20, 1024), "--allow", testnet.ClientAddr6.String())
	at := func(port uint16) *nfsclient.Client {
		return &nfsclient.Client{T: t, Conn: r.dial(t, "tcp", netip.AddrPortFrom(duetIP6, port))}
	}
	const version, getAddress = 4, 3
	assert.Equal(t, duetIP6.String()+".8.1", at(111).Call(nfsclient.Portmap, version, getAddress, nfsclient.NFS, 3, "tcp6", "", "").Text())
	assert.NotEmpty(t, r.dialNFS(t, netip.AddrPortFrom(duetIP6, 2049)).Root())
	_, err := r.dial(t, "tcp", netip.AddrPortFrom(duetIP, 2049)).Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF, "the same machine, by IPv4")
	export.stopWith(t, syscall.SIGTERM)
}
