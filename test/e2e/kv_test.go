//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

var kvOnEveryAddress = []string{"--resp", ":6379", "--memcache", ":11211"}

func TestKVServesOnlyLoopbackByDefault(t *testing.T) {
	for _, name := range []string{"local", "kernel", "tap"} {
		t.Run(name, func(t *testing.T) {
			var server, client *testnet.Namespace
			outside := duetIP
			if name == "tap" {
				r := newRig(t, tapLink, testnet.VethOptions{})
				server, client = r.server.Namespace, r.client.Namespace
				require.NoError(t, server.Device("lo").SetUp(true))
				r.start(t, "kv")
			} else {
				r := newRig(t, xdpLink, testnet.VethOptions{})
				server, client, outside = r.client.Namespace, r.client.Namespace, testnet.ClientAddr.Addr()
				require.NoError(t, server.Device("lo").SetUp(true))
				spawn(t, server, command([]string{"DUET_LINK=" + name, "DUET_DIR=" + t.TempDir()}, "kv")).awaitReady(t)
			}
			dial := func(ns *testnet.Namespace, ip netip.Addr, port uint16) error {
				return ns.Do(func() error {
					c, err := net.DialTimeout("tcp", netip.AddrPortFrom(ip, port).String(), patience)
					if err == nil {
						_ = c.Close()
					}
					return err
				})
			}
			for _, port := range []uint16{6379, 11211} {
				assert.NoError(t, dial(server, netip.MustParseAddr("127.0.0.1"), port))
				assert.NoError(t, dial(server, netip.IPv6Loopback(), port))
				assert.ErrorIs(t, dial(client, outside, port), syscall.ECONNREFUSED)
			}
		})
	}
}

func TestKVServesBothProtocolsOnEveryLink(t *testing.T) {
	testenv.NeedRoot(t)
	direct := func(t *testing.T, l link, queues int) {
		r := newRig(t, l, testnet.VethOptions{Queues: queues})
		r.useKV(t, r.start(t, "kv", kvOnEveryAddress...))
	}
	onEachLink(t, func(t *testing.T, l link) { direct(t, l, 0) })
	for _, l := range []link{tapLink, xdpLink} {
		t.Run(l.name+" with 2 loops", func(t *testing.T) { direct(t, l, 2) })
	}
	for _, loops := range []string{"1", "2"} {
		t.Run("shared with "+loops, func(t *testing.T) {
			n := startXDPNetd(t)
			n.useKV(t, n.launch(t, n.app([]string{"DUET_QUEUES=" + loops, "GOMAXPROCS=2"}, "kv", kvOnEveryAddress...)))
		})
	}
}

// useKV has clients of both protocols count in one key at once, passes a large value between them, and stops kv.
func (r *rig) useKV(t *testing.T, kv *process) {
	t.Helper()
	dial := func(port uint16) net.Conn { return r.dial(t, "tcp", netip.AddrPortFrom(duetIP, port)) }
	send := func(c net.Conn, requests string) {
		_, err := io.WriteString(c, requests)
		require.NoError(t, err)
	}
	ask := func(c net.Conn, requests, want string) {
		send(c, requests)
		got := make([]byte, len(want))
		_, err := io.ReadFull(c, got)
		require.NoError(t, err)
		require.True(t, want == string(got), "%.40q got %.40q", requests, got)
	}
	const redisPort, memcachePort, pairs, depth = 6379, 11211, 8, 500
	redis, memcache := dial(redisPort), dial(memcachePort)
	ask(redis, "SET n 0\r\n", "+OK\r\n")

	var counters []net.Conn
	for range pairs {
		counters = append(counters, dial(redisPort), dial(memcachePort))
	}
	for i, c := range counters {
		send(c, strings.Repeat([]string{"INCR n\r\n", "incr n 1\r\n"}[i%2], depth))
	}
	counts := map[string]bool{}
	for _, c := range counters {
		lines := bufio.NewScanner(c)
		for range depth {
			require.True(t, lines.Scan(), lines.Err())
			counts[strings.TrimPrefix(lines.Text(), ":")] = true
		}
	}
	assert.Equal(t, 2*pairs*depth, len(counts), "no two increments gave the same count")
	ask(memcache, "get n\r\n", "VALUE n 0 4\r\n8000\r\nEND\r\n")

	// Four such replies are more than a client may leave unread.
	large := strings.Repeat("0123456789", 150000)
	ask(memcache, fmt.Sprintf("set large 0 0 %d\r\n%s\r\n", len(large), large), "STORED\r\n")
	ask(redis, strings.Repeat("GET large\r\n", 4), strings.Repeat(fmt.Sprintf("$%d\r\n%s\r\n", len(large), large), 4))

	for _, c := range append(counters, redis, memcache) {
		require.NoError(t, c.Close())
	}
	kv.stopWith(t, syscall.SIGTERM)
}
