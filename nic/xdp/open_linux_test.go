package xdp

import (
	"bufio"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

var options = driver.Options{Addrs: []netip.Addr{testnet.DuetAddr.Addr()}}

func opener(d testnet.Device, o driver.Options) func() (nic.Link, error) {
	return func() (l nic.Link, err error) {
		err = d.Namespace.Do(func() error {
			l, err = Open(d.Name, o)
			return err
		})
		return l, err
	}
}

// on names a device with the option that forces a hook.
func on(h hook, d testnet.Device) testnet.Device {
	d.Name += ",hook=" + h.String()
	return d
}

// onHooks runs a test on the hook of a veth and on that of a NIC.
func onHooks(t *testing.T, test func(t *testing.T, h hook)) {
	for _, h := range []hook{tcHook, nativeHook} {
		t.Run(h.String(), func(t *testing.T) { test(t, h) })
	}
}

func mustOpen(t *testing.T, d testnet.Device, o driver.Options) *link {
	t.Helper()
	l, err := opener(d, o)()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l.(*link)
}

func hasProgram(t *testing.T, d testnet.Device) bool {
	attrs, err := d.Attrs()
	require.NoError(t, err)
	return attrs.Xdp != nil && attrs.Xdp.Attached || testrig.In(t, d.Namespace, func() (bool, error) { return InUse(attrs.Index), nil })
}

func TestOpenTakesTheInterfaceAsItIs(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{MTU: 12000, Queues: 4})
	attrs, err := rig.Server.Attrs()
	require.NoError(t, err)
	l := mustOpen(t, rig.Server, driver.Options{Addrs: options.Addrs, Queues: 1})
	assert.Equal(t, nic.Info{MAC: nic.MAC(attrs.HardwareAddr), MTU: nic.MaxMTU, Checksum: true, Segmentation: true}, l.Info())
	assert.Len(t, l.Queues(), 4)
	assert.Equal(t, "tc hook, packet socket", l.running.String())
	assert.True(t, hasProgram(t, rig.Server))
	require.NoError(t, l.Close())
	assert.False(t, hasProgram(t, rig.Server))
}

func TestOpenRefusesBadInterfaces(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	ns := rig.Server.Namespace
	for _, name := range []string{"absent0", "", "two\nlines", "much-longer-than-any-name", strings.Repeat("x", 200)} {
		nictest.RequireRefusal(t, unix.ENODEV, "`ip link` lists", opener(ns.Device(name), options))
	}
	for _, option := range []string{"", "hook=", "hook=fast", "zerocopy", "hook=tc,hook=native"} {
		nictest.RequireRefusal(t, unix.EINVAL, "xdp:IFACE[,hook=", opener(ns.Device(rig.Server.Name+","+option), options))
	}
	nictest.RequireRefusal(t, unix.EMEDIUMTYPE, "name an Ethernet interface", opener(ns.Device("lo"), options))

	require.NoError(t, rig.Client.SetMTU(9000))
	nictest.RequireRefusal(t, unix.ERANGE, "lower MTU", opener(on(nativeHook, rig.Server), options))

	require.NoError(t, rig.SetUp(false))
	nictest.RequireRefusal(t, unix.ENETDOWN, "ip link set server0 up", opener(rig.Server, options))
}

func TestOpenRefusesBadAddresses(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{KernelAddr: true})
	with := func(addr netip.Addr) func() (nic.Link, error) {
		return opener(rig.Server, driver.Options{Addrs: []netip.Addr{testnet.DuetAddr.Addr(), addr}})
	}
	for _, addr := range []netip.Addr{{}, netip.IPv4Unspecified(), netip.MustParseAddr("ff02::1"), netip.MustParseAddr("224.0.0.1")} {
		nictest.RequireRefusal(t, unix.EINVAL, "DUET_ADDR", with(addr))
	}
	nictest.RequireRefusal(t, unix.EADDRINUSE, "a free address", with(testnet.KernelAddr.Addr()))

	elsewhere := netip.MustParsePrefix("198.18.1.1/32")
	require.NoError(t, rig.Server.Namespace.Device("lo").AddAddr(elsewhere))
	nictest.RequireRefusal(t, unix.EADDRINUSE, "a free address", with(elsewhere.Addr()))
	assert.False(t, hasProgram(t, rig.Server))
}

func TestOpenLeavesAnotherProgramAlone(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]int{"native": unix.XDP_FLAGS_DRV_MODE, "generic": unix.XDP_FLAGS_SKB_MODE} {
		t.Run(name, func(t *testing.T) {
			rig := testrig.Veth(t, testnet.VethOptions{})
			other, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()}})
			require.NoError(t, err)
			defer other.Close()
			server, err := rig.Server.Namespace.Netlink().LinkByName(rig.Server.Name)
			require.NoError(t, err)
			require.NoError(t, rig.Server.Namespace.Do(func() error { return netlink.LinkSetXdpFdWithFlags(server, other.FD(), mode) }))

			cause, atOnce := map[string]error{"native": unix.EBUSY, "generic": unix.EEXIST}[name], driver.Options{NoWait: true}
			nictest.RequireRefusal(t, cause, "already has an XDP program", opener(on(nativeHook, rig.Server), atOnce))
			nictest.RequireRefusal(t, unix.EBUSY, "already has an XDP program", opener(rig.Server, atOnce))
			assert.True(t, hasProgram(t, rig.Server))
		})
	}
}

// holdQueue binds a socket with no program, as a process that is ending leaves one.
func holdQueue(t *testing.T, d testnet.Device, queue int) socket {
	return testrig.In(t, d.Namespace, func() (socket, error) {
		dev, err := findDevice(d.Name)
		require.NoError(t, err)
		s, err := createSocket(planLayout(dev, nativeHook, true).fit(1, 0))
		require.NoError(t, err)
		_, err = s.bind(linux{}, dev, queue, false)
		return s, err
	})
}

func TestOpenWaitsForABusyQueue(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{Queues: 2})
	time.AfterFunc(200*time.Millisecond, holdQueue(t, rig.Server, 1).close)
	assert.Len(t, mustOpen(t, rig.Server, options).Queues(), 2)
}

func TestOpenGivesUpOnABusyQueue(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{Queues: 2})
	defer holdQueue(t, rig.Server, 1).close()
	nictest.RequireRefusal(t, unix.EBUSY, "holds queue 1; stop its owner", opener(rig.Server, options))
	assert.False(t, hasProgram(t, rig.Server))
}

func TestRestartAtOnce(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{Queues: 2})
	for range 5 {
		l := mustOpen(t, rig.Server, options)
		sendAndReceive(t, rig.Client, l, testnet.DuetAddr.Addr())
		require.NoError(t, l.Close())
	}
}

func TestSIGKILLLeavesNoProgram(t *testing.T) {
	if testrig.IsChild(t) {
		l, err := Open(testnet.ServerDevice, options)
		require.NoError(t, err)
		defer l.Close()
		fmt.Println("open")
		time.Sleep(time.Minute)
		return
	}
	rig := testrig.Veth(t, testnet.VethOptions{})
	child := testrig.Child(t)
	output, err := child.StdoutPipe()
	require.NoError(t, err)
	testrig.Start(t, rig.Server.Namespace, child)
	for lines := bufio.NewScanner(output); lines.Text() != "open"; {
		require.True(t, lines.Scan(), "the child did not open the link")
	}
	require.True(t, hasProgram(t, rig.Server))
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	until(t, "the program to go", func() bool { return !hasProgram(t, rig.Server) })
	sendAndReceive(t, rig.Client, mustOpen(t, rig.Server, options), testnet.DuetAddr.Addr())
}

func TestCapabilities(t *testing.T) {
	const admin, raw, bpf, lock = unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_BPF, unix.CAP_IPC_LOCK
	for _, c := range []struct {
		name         string
		capabilities []uintptr
		lockLimit    uint64
		cause        error
		cure         string
		chunks       int
	}{
		{name: "none", cause: unix.EPERM, cure: "CAP_BPF"},
		{name: "no_admin", capabilities: []uintptr{raw, bpf}, cause: unix.EPERM, cure: "CAP_NET_ADMIN"},
		{name: "no_raw", capabilities: []uintptr{admin, bpf}, cause: unix.EPERM, cure: "CAP_NET_RAW"},
		{name: "tiny_lock_limit", capabilities: []uintptr{admin, raw, bpf}, lockLimit: 64 << 10, cause: unix.ENOBUFS, cure: "ulimit -l"},
		{name: "usual_lock_limit", capabilities: []uintptr{admin, raw, bpf}, lockLimit: 8 << 20, chunks: 256},
		{name: "may_lock", capabilities: []uintptr{admin, raw, bpf, lock}, lockLimit: 64 << 10, chunks: maxReceiveChunks},
	} {
		t.Run(c.name, func(t *testing.T) {
			if !testrig.IsChild(t) {
				rig := testrig.Veth(t, testnet.VethOptions{Queues: 4})
				testrig.RunUnprivileged(t, rig.Server.Namespace, c.capabilities...)
				return
			}
			if c.lockLimit != 0 {
				if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: c.lockLimit, Max: c.lockLimit}) != nil {
					testenv.Missing(t, "needs an RLIMIT_MEMLOCK of 8 MiB")
				}
			}
			open := func() (nic.Link, error) { return Open(testnet.ServerDevice, options) }
			if c.cause != nil {
				nictest.RequireRefusal(t, c.cause, c.cure, open)
				return
			}
			// The verifier is stricter without CAP_PERFMON, and this is the largest program.
			l, err := Open(testnet.ServerDevice+",hook=native", driver.Options{PortsOnly: true})
			require.NoError(t, err)
			defer l.Close()
			whole, err := loadProgram(classifier{tables: l.(*link).program.tables, vlan: 1}, 1500)
			require.NoError(t, err)
			defer whole.Close()
			require.Len(t, l.Queues(), 4)
			assert.Equal(t, c.chunks, l.(*link).queues[0].socket.layout.receiveChunks)
			require.NoError(t, l.Close())

			l, err = Open(testnet.ServerDevice, driver.Options{PortsOnly: true})
			require.NoError(t, err)
			defer l.Close()
			assert.Equal(t, tcHook, l.(*link).hook)
		})
	}
}
