// Package testpair gives a test a server's stack and a client's, on each kind
// of link that needs no privilege. The kernel link is among them, so a table
// that passes on all of them is known to expect what package net does.
package testpair

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

const (
	// Patience bounds every wait, with room for a loaded machine.
	Patience = 20 * time.Second
	// Tick is how often a condition is polled.
	Tick = 2 * time.Millisecond
	// MTU is that of the rings.
	MTU = 1500
)

// The hosts on a ring.
const (
	ClientHost = "198.18.0.1"
	ServerHost = "198.18.0.2"
)

// A Pair is two stacks that reach each other. They may be the same one.
type Pair struct {
	Server, Client *libos.Stack
	// Host is where the client finds the server.
	Host string
}

// A Kind is a way to join a pair.
type Kind string

// The kinds.
const (
	Kernel Kind = "kernel"
	Local  Kind = "local"
	Ring   Kind = "ring"
	// Loops has four loops a side, and every answer lands on the wrong one.
	Loops Kind = "loops"
	// Self is one stack that dials its own address.
	Self Kind = "self"
)

// Duet lists the kinds whose TCP is Duet's.
var Duet = []Kind{Local, Ring, Loops, Self}

// Each runs test on every kind, in parallel with other tests.
func Each(t *testing.T, test func(*testing.T, Pair)) { On(t, append(Duet, Kernel), test) }

// On is Each for some kinds.
func On(t *testing.T, kinds []Kind, test func(*testing.T, Pair)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, New(t, kind))
		})
	}
}

// New opens a pair that lasts until the test ends.
func New(t testing.TB, kind Kind) Pair {
	switch kind {
	case Kernel, Local:
		config := libos.Config{Link: string(kind)}
		return Pair{Open(t, config), Open(t, config), "127.0.0.1"}
	case Loops:
		server, client := ring.Pair(MTU, 4)
		return Join(t, server, misdirect(client))
	case Self:
		link, _ := ring.Pair(MTU, 2)
		st := OpenOn(t, link, ServerHost)
		return Pair{st, st, ServerHost}
	}
	server, client := ring.Pair(MTU, 1)
	return Join(t, server, client)
}

// Join opens a pair on the two ends of a link.
func Join(t testing.TB, server, client nic.Link) Pair {
	return Pair{OpenOn(t, server, ServerHost), OpenOn(t, client, ClientHost), ServerHost}
}

// OpenOn opens a stack with a loop for each queue. Its lookups stay on the link.
func OpenOn(t testing.TB, link nic.Link, host string) *libos.Stack {
	return Open(t, libos.Config{Device: link, Addr: host + "/24", DNS: ServerHost, Queues: len(link.Queues())})
}

// Open opens a stack that lasts until the test ends.
func Open(t testing.TB, config libos.Config) *libos.Stack {
	st, err := libos.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Shutdown(Expired()) })
	return st
}

// Expired returns a context that has ended.
func Expired() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// Context returns one that ends after [Patience].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Listen listens on a new port of the server.
func (p Pair) Listen(t testing.TB) net.Listener {
	ln, err := p.Server.Listen("tcp", p.Host+":0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

// Dial connects from the client, with a deadline of [Patience].
func (p Pair) Dial(t testing.TB, network, address string) net.Conn {
	c, err := p.Client.DialContext(Context(t), network, address)
	require.NoError(t, err)
	return bounded(t, c)
}

// Accept takes a connection, with a deadline of [Patience].
func Accept(t testing.TB, ln net.Listener) libos.TCPConn {
	defer time.AfterFunc(Patience, func() { _ = ln.Close() }).Stop()
	c, err := ln.Accept()
	require.NoError(t, err)
	return bounded(t, c).(libos.TCPConn)
}

func bounded(t testing.TB, c net.Conn) net.Conn {
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(Patience)))
	return c
}

// Connect returns the two ends of a new connection.
func (p Pair) Connect(t testing.TB) (client, server libos.TCPConn) {
	ln := p.Listen(t)
	defer ln.Close()
	return p.Dial(t, "tcp", ln.Addr().String()).(libos.TCPConn), Accept(t, ln)
}

// FreeAddr returns the server's host with a port from [FreePort].
func (p Pair) FreeAddr(t testing.TB) string { return p.Host + ":" + FreePort(t) }

var (
	portOffset = rand.Uint32N(portCount)
	portsTried atomic.Uint32
)

// These lie below the ephemeral range, so no dial takes one meanwhile.
const firstPort, portCount = 20000, 10000

// FreePort returns a port that is unused on the kernel's loopback, for TCP and UDP.
func FreePort(t testing.TB) string {
	for range 100 {
		port := strconv.Itoa(int(firstPort + (portOffset+portsTried.Add(1))%portCount))
		ln, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		_ = ln.Close()
		if c, err := net.ListenPacket("udp", "127.0.0.1:"+port); err == nil {
			_ = c.Close()
			return port
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// SocketPath returns a path that is short enough for a Unix socket.
func SocketPath(t testing.TB) string {
	dir, err := os.MkdirTemp("", "duet") //nolint:usetesting // t.TempDir holds the test's name, which may be too long
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

// ClearEnv removes the variables that configure the default stack. It keeps
// DUET_TEST_*, by which a test's child process knows not to start another.
func ClearEnv() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "DUET_") && !strings.HasPrefix(name, "DUET_TEST_") {
			_ = os.Unsetenv(name)
		}
	}
}

// ClientHost returns where the server finds the client.
func (p Pair) ClientHost() string {
	if p.Host == ServerHost && p.Client != p.Server {
		return ClientHost
	}
	return p.Host
}
