//go:build linux && (amd64 || arm64)

package sockets

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync/atomic"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/netdconn"
	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/tcpip"
)

// This file is for tests alone. With DUET_TEST_LOOPBACK=1, sockets on loopback and on the wildcard are those of
// a private stack without a link, and all others are the kernel's. Test suites that only know loopback then run on Duet.
//
// A stack cannot have a loopback address, so the addresses are translated as they pass through system calls.

var localhost4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

var testAddrs = [...]struct{ loopback, own netip.Addr }{
	{localhost4, netip.MustParseAddr("198.19.255.1")},
	{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("198.19.255.2")},
	{netip.IPv6Loopback(), netip.MustParseAddr("2001:2::1")},
}

// testStack is nil outside such tests.
var testStack *loopbackStack

// StartTestLoopback opens the private stack if the setting asks for it. It must be called before any socket is opened.
func StartTestLoopback() error {
	if os.Getenv("DUET_TEST_LOOPBACK") != "1" {
		return nil
	}
	var asked netconf.Config
	for _, addr := range testAddrs {
		asked.Addrs = append(asked.Addrs, netip.PrefixFrom(addr.own, addr.own.BitLen()))
	}
	unplugged, _ := ring.Pair(nic.MaxMTU, 1)
	e, err := engine.Start(engine.Config{
		Name: "test loopback", Role: tcpip.RoleDedicated, Addressing: addressing.Config{Asked: asked}, Polling: schedule.Sleepy,
		Open: func() (nic.Link, error) { return unplugged, nil },
	})
	if err == nil {
		testStack = &loopbackStack{e}
	}
	return err
}

// toStack translates an address from the program.
func toStack(addr netip.Addr) netip.Addr {
	for i := 0; testStack != nil && i < len(testAddrs); i++ {
		if testAddrs[i].loopback == addr {
			return testAddrs[i].own
		}
	}
	return addr
}

// toProgram translates an address from the stack.
func toProgram(addr netip.Addr) netip.Addr {
	for i := 0; testStack != nil && i < len(testAddrs); i++ {
		if testAddrs[i].own == addr {
			return testAddrs[i].loopback
		}
	}
	return addr
}

// A loopbackStack is a [defaultstack.Stack].
type loopbackStack struct{ engine *engine.Engine }

func (*loopbackStack) serves(r request) bool {
	own := func(addr netip.Addr) bool { return addr.IsUnspecified() || toStack(addr) != addr }
	return own(r.local.Addr()) && own(r.remote.Addr())
}

func (l *loopbackStack) Engine() *engine.Engine      { return l.engine }
func (*loopbackStack) Netd() *netdconn.Netd          { return nil }
func (*loopbackStack) KernelBinds(netip.Addr) bool   { return false }
func (*loopbackStack) KernelReaches(netip.Addr) bool { return false }
func (*loopbackStack) KernelRetries(error) bool      { return false }

func (l *loopbackStack) Listen(network string, local netip.AddrPort) (*engine.Listener, error) {
	return l.engine.Listen(network, local)
}

func (l *loopbackStack) ListenUDP(network string, local netip.AddrPort, _ bool, reader engine.KernelReader) (*engine.PortShare, error) {
	c, err := l.engine.ListenUDP(network, local)
	if err != nil {
		return nil, err
	}
	return c.Share(reader), nil
}

// counters show that a test's sockets were Duet's. Kernel counts the TCP and UDP sockets that were not.
var counters struct{ Listeners, Dials, Accepts, UDP, Kernel atomic.Uint64 }

func count(counter *atomic.Uint64) {
	if testStack != nil {
		counter.Add(1)
	}
}

// writeCounters appends a line of JSON to the file that DUET_TEST_COUNTERS names.
func writeCounters() {
	path := os.Getenv("DUET_TEST_COUNTERS")
	if testStack == nil || path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err == nil {
		_, err = fmt.Fprintf(file, `{"listeners":%d,"dials":%d,"accepts":%d,"udp":%d,"kernel":%d}`+"\n",
			counters.Listeners.Load(), counters.Dials.Load(), counters.Accepts.Load(), counters.UDP.Load(), counters.Kernel.Load())
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		slog.Warn("duet: DUET_TEST_COUNTERS cannot be written", "error", err)
	}
}
