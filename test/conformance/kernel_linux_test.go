package conformance

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

const (
	tapName = "script0"
	// Most runs wait for the kernel, so many more go at once than -parallel would allow.
	runsAtOnce = 16
	attempts   = 10
)

func TestLinux(t *testing.T) {
	testenv.NeedRoot(t)
	var runs sync.WaitGroup
	slots := make(chan struct{}, runsAtOnce)
	for _, s := range loadScripts(t) {
		for _, f := range s.families {
			slots <- struct{}{}
			runs.Go(func() {
				defer func() { <-slots }()
				t.Run(s.name+"/"+string(f), func(t *testing.T) { playOnLinux(t, s, f) })
			})
		}
	}
	runs.Wait()
}

// playOnLinux repeats a run that failed only if the runner was so late that a timer may have overtaken it.
func playOnLinux(t *testing.T, s *script, f family) {
	slack := 75 * time.Millisecond // no script races a timer or a wait that is shorter than 100 ms
	if s.settings[delayedACKs] {
		slack = 15 * time.Millisecond // but for this one, of 40 ms
	}
	for attempt := 1; ; attempt++ {
		k := newKernel(t, s, f)
		err := play(s, f, "linux", k)
		late := k.now() - k.idle
		if err == nil || late < slack || attempt == attempts {
			require.NoError(t, err)
			return
		}
		t.Logf("attempt %d was %v late, and failed: %v", attempt, late, err)
	}
}

// A kernel is Linux in a namespace of its own, behind a TAP device.
type kernel struct {
	kernelSockets
	link  netlink.Link
	tap   int
	start time.Time
	idle  time.Duration // spent waiting on purpose, with nothing to read
}

func newKernel(t *testing.T, s *script, f family) *kernel {
	ns, err := testnet.NewNamespace()
	require.NoError(t, err)
	k := &kernel{kernelSockets: kernelSockets{ns: ns, family: f, listener: -1, conn: -1, udp: -1}, tap: -1}
	t.Cleanup(func() {
		_ = k.abort() // or the connection would keep the namespace for minutes
		for _, fd := range append(k.former, k.listener, k.udp, k.tap) {
			_ = unix.Close(fd)
		}
		_ = ns.Close()
	})
	require.NoError(t, ns.Do(func() error { return errors.Join(k.openTAP(), writeSysctls(s, f)) }))
	k.configure(t, s, f)
	if !s.settings[autoconf] { // or else timers have been running since the device came up
		k.start = time.Now()
	}
	return k
}

func (k *kernel) openTAP() (err error) {
	k.tap, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq(tapName)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	return unix.IoctlIfreq(k.tap, unix.TUNSETIFF, request)
}

// writeSysctls must run inside the namespace.
func writeSysctls(s *script, f family) (err error) {
	set := func(name, value string) {
		err = errors.Join(err, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0))
	}
	set("ipv4/tcp_autocorking", "0")
	// A new namespace inherits these from the machine.
	set("ipv4/tcp_rmem", "4096 131072 131072")
	set("ipv4/tcp_wmem", "4096 262144 262144")
	for _, device := range []string{"all", tapName} {
		for _, name := range []string{"forwarding", "rp_filter", "arp_ignore", "arp_accept", "arp_notify", "accept_source_route"} {
			set("ipv4/conf/"+device+"/"+name, "0")
		}
	}
	if !s.settings[tailProbes] {
		set("ipv4/tcp_early_retrans", "0")
	}
	if f == ipv6 {
		if !s.settings[autoconf] {
			set("ipv6/conf/"+tapName+"/accept_ra", "0")
			set("ipv6/conf/"+tapName+"/accept_dad", "0")
		}
		set("ipv6/conf/"+tapName+"/disable_ipv6", "0")
	}
	return err
}

func (k *kernel) configure(t *testing.T, s *script, f family) {
	nl, device := k.ns.Netlink(), k.ns.Device(tapName)
	link, err := nl.LinkByName(tapName)
	require.NoError(t, err)
	k.link, k.index = link, link.Attrs().Index
	require.NoError(t, nl.LinkSetHardwareAddr(link, subjectMAC))
	// With room for super-frames, the kernel would hold segments back for a time to fill one.
	require.NoError(t, nl.LinkSetGSOMaxSegs(link, 1))
	require.NoError(t, device.AddAddr(ipv4.subjectPrefix()))
	k.start = time.Now()
	require.NoError(t, device.SetUp(true))
	if s.settings[autoconf] {
		return
	}
	if f == ipv6 {
		require.NoError(t, device.AddAddr(ipv6.subjectPrefix()))
		// A worker of the kernel's finishes the global and link-local addresses, with their local routes last.
		require.Eventually(t, func() bool {
			local := &netlink.Route{LinkIndex: k.index, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL}
			routes, err := nl.RouteListFiltered(netlink.FAMILY_V6, local, netlink.RT_FILTER_OIF|netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
			return err == nil && len(routes) == 2
		}, time.Minute, 2*time.Millisecond)
	}
	toPeer := &netlink.Route{LinkIndex: k.index, Dst: netlink.NewIPNet(f.addr("peer").AsSlice()), Scope: netlink.SCOPE_LINK}
	if !s.settings[realTimeouts] {
		toPeer.RtoMin, toPeer.RtoMinLock = 100_000, true // milliseconds
	}
	if !s.settings[delayedACKs] {
		toPeer.QuickACK = 1
	}
	require.NoError(t, nl.RouteAdd(toPeer))
	require.NoError(t, nl.RouteAdd(&netlink.Route{LinkIndex: k.index, Gw: net.IP(f.addr("router").AsSlice())}))
}

func (k *kernel) inject(frame []byte) { must(unix.Write(k.tap, frame)) }

func (k *kernel) next(deadline time.Duration) []byte {
	frame := make([]byte, 2*linkMTU)
	for since := k.now(); since < deadline; {
		looked := k.now()
		n, err := unix.Read(k.tap, frame)
		if !errors.Is(err, unix.EAGAIN) {
			check(err)
			return frame[:n]
		}
		// Only a look that finds nothing proves that the runner was not late until then, so look often.
		k.idle, since = k.idle+looked-since, looked
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(k.tap), Events: unix.POLLIN}}, 5) // the read reports any error
	}
	return nil
}

func (k *kernel) now() time.Duration { return time.Since(k.start) }

func (k *kernel) sleep(period time.Duration) {
	time.Sleep(period)
	k.idle += period
}

// tolerates allows for the kernel's clock, which counts whole ticks and may lag on a busy machine.
func (k *kernel) tolerates(s step, took time.Duration) bool {
	return took >= s.delay*3/4-30*time.Millisecond
}

func (k *kernel) addresses() (addrs []netip.Addr) {
	all, err := k.ns.Netlink().AddrList(k.link, netlink.FAMILY_V6)
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		all, err = k.ns.Netlink().AddrList(k.link, netlink.FAMILY_V6)
	}
	check(err)
	for _, a := range slices.DeleteFunc(all, func(a netlink.Addr) bool { return a.Flags&unix.IFA_F_TENTATIVE != 0 }) {
		// An address stops being tentative a moment before it gets its local route.
		if routes, err := k.ns.Netlink().RouteGetWithOptions(a.IP, &netlink.RouteGetOptions{OifIndex: k.index}); err == nil && routes[0].Type == unix.RTN_LOCAL {
			addrs = append(addrs, netip.AddrFrom16([16]byte(a.IP)))
		}
	}
	return addrs
}
