package libos_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/engine"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/nic/ring"
)

var loopbackHosts = []string{"127.0.0.1", "127.0.1.1", "127.200.3.4", "[::1]"}

// openLogged opens a stack on a link of its own.
func openLogged(t *testing.T) (*libos.Stack, *tp.Log) {
	link, _ := ring.Pair(tp.MTU, 1)
	log := new(tp.Log)
	return tp.Open(t, libos.Config{Device: link, Addr: tp.ServerHost + "/24", Logger: log.Logger()}), log
}

func openKernel(t *testing.T) *libos.Stack { return tp.Open(t, libos.Config{Link: "kernel"}) }

// listenOn opens a TCP listener or a UDP socket.
func listenOn(st *libos.Stack, network, address string) (io.Closer, error) {
	if network[:3] == "tcp" {
		return st.Listen(network, address)
	}
	return st.ListenPacket(network, address)
}

// reaches reports whether a kernel client that sends to host reaches socket. If so, the answer must reach the client.
func reaches(t *testing.T, socket io.Closer, host string) bool {
	if ln, ok := socket.(net.Listener); ok {
		address := fmt.Sprint(host, ":", engine.EndpointOf(ln.Addr()).Port())
		client, err := net.DialTimeout("tcp", address, tp.Patience)
		if err != nil {
			require.ErrorIs(t, err, syscall.ECONNREFUSED)
			return false
		}
		defer client.Close()
		server := tp.Accept(t, ln)
		assert.Equal(t, address, server.LocalAddr().String())
		tp.Send(t, server, "pong")
		tp.Expect(t, client, "pong")
		return true
	}
	server := socket.(libos.UDPConn)
	to := netip.MustParseAddrPort(fmt.Sprint(host, ":", engine.EndpointOf(server.LocalAddr()).Port()))
	client, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.SetDeadline(time.Now().Add(tp.Patience)))
	tp.Send(t, client, "ping")
	answered := tp.Go(func() error { return readByte(client) })
	require.NoError(t, server.SetDeadline(time.Now().Add(tp.Patience)))
	heard := make(chan net.Addr, 1)
	go func() {
		_, from, _ := server.ReadFrom(make([]byte, 16))
		heard <- from
	}()
	select {
	case err := <-answered:
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		require.NoError(t, server.SetDeadline(time.Unix(1, 0)))
		<-heard
		return false
	case from := <-heard:
		require.NoError(t, second(server.WriteTo([]byte("pong"), from)))
	}
	// Linux answers from 127.0.0.1, which a client that is connected to another address drops.
	if _, isKernel := server.(*net.UDPConn); !isKernel {
		require.NoError(t, tp.Await(t, answered), host)
	}
	return true
}

func reachedHosts(t *testing.T, socket io.Closer) (hosts []string) {
	for _, host := range loopbackHosts {
		if reaches(t, socket, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func TestAWildcardServesAllOfLoopbackAsOnLinux(t *testing.T) {
	t.Parallel()
	if testrig.Isolate(t) == nil {
		return
	}
	st, log := openLogged(t)
	dual, kernel := dualPair(t).Server, openKernel(t)
	for network, want := range map[string][]string{
		"tcp": loopbackHosts, "tcp4": loopbackHosts[:3], "tcp6": loopbackHosts[3:],
		"udp": loopbackHosts, "udp4": loopbackHosts[:3], "udp6": loopbackHosts[3:],
	} {
		for _, st := range []*libos.Stack{kernel, dual, st} {
			for _, address := range []string{":8080", ":0"} {
				socket, err := listenOn(st, network, address)
				if network[3:] == "6" && st != kernel && st != dual {
					require.ErrorIs(t, err, syscall.EAFNOSUPPORT)
					continue
				}
				require.NoError(t, err)
				assert.Equal(t, want, reachedHosts(t, socket), "%s %s", network, address)
				require.NoError(t, socket.Close())
			}
		}
	}
	for _, st := range []*libos.Stack{kernel, st} {
		lo, err := net.InterfaceByName("lo")
		require.NoError(t, err)
		member, err := st.ListenMulticastUDP("udp4", lo, &net.UDPAddr{IP: net.IP{239, 255, 0, 1}, Port: 5000})
		require.NoError(t, err)
		assert.Equal(t, loopbackHosts[:3], reachedHosts(t, member), "multicast")
		require.NoError(t, member.Close())
	}
	assert.Empty(t, log.Warnings())
}

func TestAUDPSocketOnItsOwnAddressReachesLoopbackAsOnLinux(t *testing.T) {
	t.Parallel()
	ns := testrig.Isolate(t)
	if ns == nil {
		return
	}
	require.NoError(t, ns.Device("lo").AddAddr(netip.MustParsePrefix(tp.ServerHost+"/32")))
	st, _ := openLogged(t)
	sidecar := listenUDP(t, openKernel(t), "127.0.1.1:0")
	for _, st := range []*libos.Stack{openKernel(t), st} {
		c := listenUDP(t, st, tp.ServerHost+":0")
		for range 2 {
			require.NoError(t, second(c.WriteTo([]byte("ping"), sidecar.LocalAddr())))
			require.NoError(t, second(sidecar.WriteTo([]byte("pong"), expectDatagram(t, sidecar, "ping"))))
			assert.Equal(t, sidecar.LocalAddr().String(), expectDatagram(t, c, "pong").String())
		}
		assert.Error(t, second(c.WriteToUDPAddrPort(nil, netip.MustParseAddrPort("[::1]:9"))), "the other family")
	}
}

func TestAWildcardStaysOffTheHostsOtherAddresses(t *testing.T) {
	t.Parallel()
	ns := testrig.Isolate(t)
	if ns == nil {
		return
	}
	rig := testrig.Veth(t, testnet.VethOptions{Server: ns, KernelAddr: true})
	hostAddr := testnet.KernelAddr.Addr().String()
	st, log := openLogged(t)
	ln, err := st.Listen("tcp", ":8080")
	require.NoError(t, err)
	assert.False(t, reaches(t, ln, hostAddr), "from the host")
	err = rig.Client.Namespace.Do(func() error { return second(net.DialTimeout("tcp", hostAddr+":8080", tp.Patience)) })
	assert.ErrorIs(t, err, syscall.ECONNREFUSED, "from the network")

	// The stack is another host on the network, so anyone may have the same port on the kernel's address.
	asUser(t, otherUser, func() { require.NoError(t, second(openKernel(t).Listen("tcp", hostAddr+":8081"))) })
	ln, err = st.Listen("tcp", ":8081")
	require.NoError(t, err)
	assert.Equal(t, []string{"127.0.0.1", "127.0.1.1", "[::1]"}, reachedHosts(t, ln))
	assert.Len(t, log.Warnings(), 1)
}

const ownUser, otherUser = 60001, 60002

// asUser changes the whole process's user, so it is for a test that has a process of its own.
func asUser(t *testing.T, uid int, f func()) {
	require.NoError(t, syscall.Seteuid(uid))
	defer func() { require.NoError(t, syscall.Seteuid(0)) }()
	f()
}

func TestAWildcardAndTheHolderOfItsLoopbackPort(t *testing.T) {
	t.Parallel()
	if testrig.Isolate(t) == nil {
		return
	}
	kernel := openKernel(t)
	otherStack, _ := openLogged(t)
	for _, c := range []struct {
		name    string
		uid     int
		on      *libos.Stack
		hosts   []string
		refused bool
	}{
		{"another user", otherUser, kernel, []string{"127.0.0.1", "127.0.1.1", "127.0.0.53", "[::1]", ""}, true},
		{"the same user", ownUser, kernel, []string{"127.0.0.1", "127.0.1.1", "127.0.0.53", "[::1]", ""}, false},
		{"root", 0, kernel, []string{"127.0.0.1", ""}, false},
		{"another user's stack", otherUser, otherStack, []string{""}, false},
	} {
		for _, network := range []string{"tcp", "udp"} {
			for _, host := range c.hosts {
				t.Run(c.name+" "+network+" "+host, func(t *testing.T) {
					st, log := openLogged(t)
					var holder io.Closer
					var err error
					asUser(t, c.uid, func() { holder, err = listenOn(c.on, network, host+":8080") })
					require.NoError(t, err)
					defer holder.Close()
					asUser(t, ownUser, func() {
						require.ErrorIs(t, second(listenOn(kernel, network, ":8080")), syscall.EADDRINUSE, "Linux")
						_, err = listenOn(st, network, ":8080")
					})
					if !c.refused {
						require.NoError(t, err)
						assert.Len(t, log.Warnings(), 1)
						return
					}
					requireOpError(t, err, "listen", syscall.EADDRINUSE)
					assert.ErrorContains(t, err, fmt.Sprint("user ", otherUser))
					require.NoError(t, holder.Close())
					assert.NoError(t, second(listenOn(st, network, ":8080")), "the failure left nothing bound")
				})
			}
		}
	}
	t.Run("a socket that does not listen yet", func(t *testing.T) {
		asUser(t, otherUser, func() {
			fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
			require.NoError(t, err)
			t.Cleanup(func() { _ = syscall.Close(fd) })
			require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: 8081}))
		})
		for _, st := range []*libos.Stack{kernel, otherStack} {
			assert.ErrorIs(t, second(st.Listen("tcp", ":8081")), syscall.EADDRINUSE)
		}
	})
	t.Run("a user who comes later", func(t *testing.T) {
		require.NoError(t, second(otherStack.Listen("tcp", ":8082")))
		asUser(t, otherUser, func() {
			for _, host := range loopbackHosts {
				assert.ErrorIs(t, second(net.Listen("tcp", host+":8082")), syscall.EADDRINUSE, host)
			}
		})
	})
	t.Run("a port that needs privilege", func(t *testing.T) {
		st, log := openLogged(t)
		asUser(t, ownUser, func() { require.NoError(t, second(st.Listen("tcp", ":80"))) })
		assert.Len(t, log.With("CAP_NET_BIND_SERVICE"), 1)
	})
}

func TestAHealthCheckDialsLocalhostWhileItsServiceHasTheLink(t *testing.T) {
	if !testrig.IsChild(t) {
		ns := testrig.Veth(t, testnet.VethOptions{}).Server.Namespace
		link := testrig.In(t, ns, func() (nic.Link, error) {
			return links.Name{Kind: "xdp", Device: testnet.ServerDevice}.Open(driver.Options{Addrs: []netip.Addr{testnet.DuetAddr.Addr()}})
		})
		defer link.Close()
		defer testrig.In(t, ns, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:8080") }).Close()
		output, err := ns.Run(testrig.Child(t))
		require.NoError(t, err, output)
		require.Contains(t, output, "--- PASS: "+t.Name())
		return
	}
	t.Setenv("DUET_LINK", "xdp:"+testnet.ServerDevice)
	t.Setenv("DUET_ADDR", testnet.DuetAddr.String())
	for _, dial := range []func(context.Context, string, string) (net.Conn, error){new(net.Dialer).DialContext, libos.DialContext} {
		c, err := dial(tp.Context(t), "tcp", "localhost:8080")
		require.NoError(t, err)
		assert.Equal(t, "127.0.0.1:8080", c.RemoteAddr().String())
		require.NoError(t, c.Close())
	}
	assert.ErrorIs(t, second(libos.Default()), syscall.EBUSY, "the link is in use")
}
