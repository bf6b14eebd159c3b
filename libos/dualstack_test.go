package libos_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/loopback"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic/ring"
)

const (
	serverAddr6 = "2001:2::2"
	serverHost6 = "[" + serverAddr6 + "]"
)

// dualPair opens both stacks at once, since each takes a second to check its address.
func dualPair(t *testing.T) tp.Pair {
	p := tp.Pair{Host: tp.ServerHost}
	near, far := ring.Pair(tp.MTU, 2)
	var opening errgroup.Group
	for st, config := range map[**libos.Stack]libos.Config{
		&p.Server: {Device: near, Addr: "198.18.0.2/24,2001:2::2/64,fe80::2/64"},
		&p.Client: {Device: far, Addr: "198.18.0.1/24,2001:2::1/64,fe80::1/64"},
	} {
		opening.Go(func() (err error) {
			config.Queues, config.DNS = 2, serverHost6
			*st, err = libos.New(config)
			if err == nil {
				t.Cleanup(func() { _ = (*st).Shutdown(tp.Expired()) })
			}
			return err
		})
	}
	require.NoError(t, opening.Wait())
	return p
}

// testFamilies expects of listeners what package net does, which the kernel link proves.
func testFamilies(t *testing.T, p tp.Pair, host4, host6 string) {
	for _, c := range []struct{ network, host, reported, takes string }{
		{"tcp", "", "[::]", "46"}, {"tcp", "0.0.0.0", "[::]", "46"}, {"tcp", "[::]", "[::]", "46"},
		{"tcp4", "", "0.0.0.0", "4"}, {"tcp6", "", "[::]", "6"}, {"tcp", host6, host6, "6"},
	} {
		port := ":" + tp.FreePort(t)
		ln, err := p.Server.Listen(c.network, c.host+port)
		require.NoError(t, err, c)
		assert.Equal(t, c.reported+port, ln.Addr().(*net.TCPAddr).String(), c)
		var takes string
		for i, host := range []string{host4, host6} {
			client, err := p.Client.DialContext(tp.Context(t), "tcp", host+port)
			if err != nil {
				require.ErrorIs(t, err, syscall.ECONNREFUSED, c)
				continue
			}
			server := tp.Accept(t, ln)
			assert.Equal(t, host+port, server.LocalAddr().(*net.TCPAddr).String())
			assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
			takes += "46"[i : i+1]
			require.NoError(t, client.Close())
		}
		assert.Equal(t, c.takes, takes, c)
		require.NoError(t, ln.Close())
	}
	udp := listenUDP(t, p.Server, ":0")
	for _, host := range []string{host4, host6} {
		client := p.Dial(t, "udp", fmt.Sprint(host, ":", udp.LocalAddr().(*net.UDPAddr).Port))
		_, err := client.Write([]byte(host))
		require.NoError(t, err)
		_, err = udp.WriteTo([]byte("back"), expectDatagram(t, udp, host))
		require.NoError(t, err)
		expectDatagram(t, client.(net.PacketConn), "back")
	}
}

func TestFamiliesOnLoopback(t *testing.T) {
	if !nettest.SupportsIPv6() {
		t.Skip("the host has no IPv6")
	}
	tp.On(t, []tp.Kind{tp.Kernel, tp.Local}, func(t *testing.T, p tp.Pair) { testFamilies(t, p, "127.0.0.1", "[::1]") })
}

func TestDualStack(t *testing.T) {
	t.Parallel()
	p := dualPair(t)
	assert.True(t, slices.Contains(p.Server.Addrs(), netip.MustParsePrefix("2001:2::2/64")))
	t.Run("families", func(t *testing.T) { testFamilies(t, p, tp.ServerHost, serverHost6) })
	t.Run("zones", func(t *testing.T) { testFamilies(t, p, tp.ServerHost, "[fe80::2%device]") })
	t.Run("the kernel's loopback", func(t *testing.T) {
		if !nettest.SupportsIPv6() {
			t.Skip("the host has no IPv6")
		}
		ln, err := p.Server.Listen("tcp6", ":0")
		require.NoError(t, err)
		p.Dial(t, "tcp", fmt.Sprint("[::1]:", ln.Addr().(*net.TCPAddr).Port))
		assert.IsType(t, new(loopback.Conn), tp.Accept(t, ln))
	})
	t.Run("names", func(t *testing.T) {
		serveDNS(t, p.Server, serverHost6+":53", 0)
		ln := p.Listen(t)
		p.Dial(t, "tcp", fmt.Sprint("db.test.:", ln.Addr().(*net.TCPAddr).Port))
		_, err := p.Client.DialContext(tp.Context(t), "tcp", "absent.test.:80")
		var lookup *net.DNSError
		require.ErrorAs(t, err, &lookup)
		assert.True(t, lookup.IsNotFound)
		_, err = p.Client.DialContext(tp.Expired(), "tcp", "db.test.:80")
		assert.ErrorIs(t, err, context.Canceled)
	})
	t.Run("groups that share a port", func(t *testing.T) {
		sender, members := listenUDP(t, p.Client, ":0"), map[string]libos.UDPConn{}
		for _, group := range []string{"239.255.0.1:5000", "239.255.0.2:5000", "[ff05::114]:5000"} {
			c, err := p.Server.ListenMulticastUDP("udp", nil, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(group)))
			require.NoError(t, err)
			require.NoError(t, c.SetDeadline(time.Now().Add(tp.Patience)))
			members[group] = c
		}
		for group, member := range members {
			_, err := sender.WriteToUDPAddrPort([]byte(group), netip.MustParseAddrPort(group))
			require.NoError(t, err)
			expectDatagram(t, member, group)
		}
	})
}

func TestOnlyAGroupCanBeJoined(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		for network, group := range map[string]*net.UDPAddr{"udp": nil, "udp4": {IP: net.IP{198, 18, 0, 1}}, "udp6": {IP: net.IP{239, 0, 0, 1}}} {
			c, err := p.Server.ListenMulticastUDP(network, nil, group)
			assert.ErrorContains(t, err, "not a multicast address")
			assert.True(t, c == nil, "not a nil pointer in an interface")
		}
	})
}
