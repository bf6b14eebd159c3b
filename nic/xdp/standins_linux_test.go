package xdp

import (
	"errors"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

// A standIn presents a veth as a NIC, and adds the rules of that NIC's driver or of an older kernel to the veth's own.
type standIn struct {
	linux
	driver   string
	features map[string]ethtool.Feature
	// These run before the real call, which is not made if they fail.
	onNative func() error
	onBind   func(s socket, flags uint16) error
	onMap    func() error
	onLook   func() // runs when the link finds that there is no carrier

	version     [2]int // zero for the present one
	raisedLimit bool
}

func (k *standIn) findDevice(name string) (device, error) {
	dev, err := findDevice(name)
	if !dev.carrier && k.onLook != nil {
		k.onLook()
	}
	if k.driver != "" {
		dev.kind, dev.hardware, dev.features = k.driver, k.driver != "bond", k.features
	}
	return dev, err
}

func (k *standIn) attachXDP(program *ebpf.Program, index int, h hook) (attachment, error) {
	if h == nativeHook && k.onNative != nil {
		if err := k.onNative(); err != nil {
			return nil, err
		}
	}
	return k.linux.attachXDP(program, index, h)
}

func (k *standIn) bind(s socket, to *unix.SockaddrXDP) error {
	if to.Flags&unix.XDP_USE_SG != 0 && k.isBefore(6, 6) {
		return unix.EINVAL
	}
	if k.onBind != nil {
		if err := k.onBind(s, to.Flags); err != nil {
			return err
		}
	}
	return k.linux.bind(s, to)
}

func (k *standIn) newMap(spec *ebpf.MapSpec) (*ebpf.Map, error) {
	if k.onMap != nil {
		if err := k.onMap(); err != nil {
			return nil, err
		}
	}
	return k.linux.newMap(spec)
}

func (k *standIn) isBefore(major, minor int) bool {
	return k.version != [2]int{} && (k.version[0] < major || k.version[0] == major && k.version[1] < minor)
}

func (k *standIn) hasTCX(int) bool { return !k.isBefore(6, 6) }
func (k *standIn) raiseLockLimit() { k.raisedLimit = true }

func (k *standIn) opener(d testnet.Device, o driver.Options) func() (nic.Link, error) {
	return func() (l nic.Link, err error) {
		err = d.Namespace.Do(func() error {
			l, err = openOn(k, d.Name, o)
			return err
		})
		return l, err
	}
}

// requireWorks opens the link, and passes a frame of the full size each way.
func (k *standIn) requireWorks(t *testing.T, rig *testnet.Veth, o driver.Options, want hook) *link {
	t.Helper()
	opened, err := k.opener(rig.Server, o)()
	require.NoError(t, err)
	l := opened.(*link)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	t.Log(l)
	require.Equal(t, want, l.hook)
	requireFullFrames(t, l, rig.Client)
	return l
}

func requireFullFrames(t *testing.T, l *link, client testnet.Device) {
	t.Helper()
	wire, frame := nictest.PacketWire(t, client), streamFrame(1, nic.HeaderLen+l.info.MTU)
	require.NoError(t, wire.Inject(frame))
	var got []nic.Frame
	until(t, "a frame to arrive", func() bool {
		got = received(t, l)
		return len(got) > 0
	})
	require.Equal(t, frame, got[0].Data)
	for _, q := range l.queues {
		copy(q.Stage(len(frame), nic.Offload{}), frame)
		flush(t, q)
		var sent []byte
		until(t, "a frame to leave", func() bool {
			sent, _ = wire.Capture()
			return sent != nil
		})
		require.Equal(t, frame, sent)
	}
}

func refuse(errno unix.Errno) func() error { return func() error { return errno } }

// The rule is that of igb_setup_srrctl, igc_configure_rx_ring, and on an 82599 ixgbe_configure_srrctl.
func TestChunksHoldAFrameInWholeKiB(t *testing.T) {
	t.Parallel()
	for name, mtu := range map[string]int{"igb": 1500, "igc": 1500, "ixgbe": 3050} {
		k := &standIn{driver: name, onBind: func(s socket, flags uint16) error {
			assert.Zero(t, flags&(unix.XDP_COPY|unix.XDP_USE_SG), "%s has zero-copy mode only with one buffer", name)
			const headerTagAndChecksum = 22
			assert.GreaterOrEqual(t, (s.layout.chunkSize-unix.XDP_PACKET_HEADROOM)&^1023, mtu+headerTagAndChecksum, name)
			return nil
		}}
		l := k.requireWorks(t, testrig.Veth(t, testnet.VethOptions{MTU: mtu}), options, nativeHook)
		shared, err := l.Share()
		require.NoError(t, err)
		runner, err := Resume(shared)
		require.NoError(t, err)
		assert.Equal(t, l.queues[0].socket.layout, runner.(*resumed).queues[0].socket.layout)
		require.NoError(t, runner.Close())
	}
}

func TestCopyOptionForbidsZeroCopy(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{})
	var bound uint16
	k := &standIn{driver: "igb", onBind: func(_ socket, flags uint16) error {
		bound = flags
		return nil
	}}
	l, err := k.opener(rig.Server.Namespace.Device(rig.Server.Name+", Copy"), options)()
	require.NoError(t, err)
	defer l.Close()
	assert.NotZero(t, bound&unix.XDP_COPY)
	assert.Equal(t, "native XDP, copy mode; the driver has XDP", l.(*link).String())
}

// In zero-copy mode the host's frames need the link's chunks too, until the driver has copied them out.
func TestStoppedProgramLeavesChunksForTheHost(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{})
	l := (&standIn{driver: "ice"}).requireWorks(t, rig, options, nativeHook)
	c, q := dial(t, rig.Client, l, own4), l.queues[0]
	for range 2 {
		before := l.Drops()
		until(t, "frames to be dropped", func() bool {
			for range 200 {
				_, _ = c.Write([]byte("burst")) // the kernel may report its drops
			}
			now := l.Drops()
			return now[driver.DropRingFull]+now[driver.DropNoBuffer] > before[driver.DropRingFull]+before[driver.DropNoBuffer]
		})
		assert.Zero(t, l.Drops()[driver.DropNoBuffer])
		until(t, "the ring to be full with half of the chunks", func() bool { return q.rx.producer.Load()-q.rx.next == maxReceiveChunks/2 })
		assert.GreaterOrEqual(t, len(received(t, l)), maxReceiveChunks/2)
	}
}

// bond_xdp_set and netvsc_bpf attach the program to the lower devices, whose frames xsk_rcv_check refuses.
// ixgbevf_run_xdp and nicvf_xdp_rx have no case for XDP_REDIRECT.
func TestNativeHookIsAvoidedWhereItWouldLoseEveryFrame(t *testing.T) {
	t.Parallel()
	for name, reason := range map[string]string{"bond": "beneath it", "hv_netvsc": "beneath it", "ixgbevf": "cannot redirect"} {
		rig := testrig.Veth(t, testnet.VethOptions{})
		k := &standIn{driver: name, onNative: func() error {
			t.Errorf("%s got a native program", name)
			return nil
		}}
		nictest.RequireRefusal(t, unix.EINVAL, reason, k.opener(on(nativeHook, rig.Server), options))
		l := k.requireWorks(t, rig, options, tcHook)
		assert.Contains(t, l.String(), reason)
		assert.True(t, l.Info().Segmentation)
		require.NoError(t, l.Close())
		k.requireWorks(t, rig, driver.Options{Addrs: options.Addrs, Lent: true}, genericHook)
	}
}

// These are the answers of ena_xdp_set, gve_verify_xdp_configuration and ixgbe_xdp_setup.
func TestRefusedNativeHookGivesWay(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		driver, cure string
		mtu          int
		version      [2]int
	}{
		{driver: "ena", mtu: 9001, cure: "3498"},
		{driver: "ena", mtu: 9001, cure: "3498", version: [2]int{6, 1}},
		{driver: "gve", mtu: 1460, cure: "ethtool -l server0"},
		{driver: "ixgbe", mtu: 1500, cure: "virtual functions"},
	} {
		rig := testrig.Veth(t, testnet.VethOptions{MTU: c.mtu, Queues: 2})
		k := &standIn{driver: c.driver, version: c.version, onNative: refuse(unix.EINVAL)}
		nictest.RequireRefusal(t, unix.EINVAL, c.cure, k.opener(on(nativeHook, rig.Server), options))
		assert.Contains(t, k.requireWorks(t, rig, options, tcHook).String(), c.cure)
	}
}

func TestOneBufferServesUpToTheDriversLimit(t *testing.T) {
	t.Parallel()
	k := &standIn{driver: "ena", version: [2]int{6, 1}}
	k.requireWorks(t, testrig.Veth(t, testnet.VethOptions{MTU: 3498}), options, nativeHook)

	// Above it, this kernel accepts the program but not the socket.
	rig := testrig.Veth(t, testnet.VethOptions{MTU: 9000})
	k.driver = "mlx5_core"
	assert.Contains(t, k.requireWorks(t, rig, options, tcHook).String(), "long frames need Linux 6.6")
	attrs, err := rig.Server.Attrs()
	require.NoError(t, err)
	assert.False(t, attrs.Xdp.Attached)
}

// ixgbe_xdp_setup resets the port, and returns before the carrier is back.
func TestOpenWaitsOutAReset(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{})
	k := &standIn{driver: "ixgbe", onNative: func() error { return rig.Client.SetUp(false) }}
	looks := 0
	k.onLook = func() { // Only a link that waits gets its carrier back.
		looks++
		if looks == 5 {
			assert.NoError(t, rig.Client.SetUp(true))
		}
	}
	l, err := k.opener(rig.Server, options)()
	require.NoError(t, err)
	defer l.Close()
	attrs, err := rig.Server.Attrs()
	require.NoError(t, err)
	assert.NotZero(t, attrs.RawFlags&unix.IFF_LOWER_UP)
	assert.Contains(t, l.(*link).String(), "the driver reset the port, and its carrier was back")
}

// Before Linux 5.11, bpf_charge_memlock says EPERM once the limit is reached.
func TestMapsCountAsLockedMemoryOnOldKernels(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{})
	k := &standIn{version: [2]int{5, 10}, onMap: refuse(unix.EPERM)}
	_, err := k.opener(rig.Server, options)()
	assert.ErrorContains(t, err, "raise `ulimit -l`")
	assert.NotContains(t, err.Error(), "run as root")

	k.raisedLimit = false
	k.onMap = func() error { return map[bool]error{false: unix.EPERM}[k.raisedLimit] }
	k.requireWorks(t, rig, options, nativeHook)
}

// virtnet_xdp_set adds queues, on which virtnet_poll_tx never sends an AF_XDP socket's frames.
func TestQueuesThatTheDriverAddsAreServed(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{Queues: 4})
	setQueues(t, 2, rig.Client, rig.Server)
	k := &standIn{driver: "virtio_net", onNative: func() error { return ethtool.SetQueues(rig.Server.Name, 4) }}
	var copyMode []bool
	k.onBind = func(_ socket, flags uint16) error {
		copyMode = append(copyMode, flags&unix.XDP_COPY != 0)
		return nil
	}
	l := k.requireWorks(t, rig, options, nativeHook)
	require.Equal(t, []bool{false, false, true, true}, copyMode, "zero-copy mode on an added queue can crash the kernel")
	for id, q := range l.queues {
		assert.Equal(t, id < 2, q.tx.producer.Load() != 0, "queue %d sent on its AF_XDP socket", id)
	}
}

func setQueues(t *testing.T, count int, devices ...testnet.Device) {
	t.Helper()
	for _, d := range devices {
		require.NoError(t, d.Namespace.Do(func() error { return ethtool.SetQueues(d.Name, count) }))
	}
}

func TestXDPIsUsedOnlyWhereItSeesTags(t *testing.T) {
	t.Parallel()
	stripping := func(strip, filter ethtool.Feature) *standIn {
		return &standIn{driver: "i40e", features: map[string]ethtool.Feature{ethtool.StripsTags: strip, ethtool.FiltersTags: filter}}
	}
	always, switchable := ethtool.Feature{On: true}, ethtool.Feature{On: true, Changeable: true}
	rig := testrig.Veth(t, testnet.VethOptions{})
	require.NoError(t, stripping(always, ethtool.Feature{}).requireWorks(t, rig, options, tcHook).Close())
	require.NoError(t, stripping(always, always).requireWorks(t, rig, options, nativeHook).Close(), "no tagged frame passes that filter")

	strips := func() bool {
		return testrig.In(t, rig.Server.Namespace, func() (bool, error) { return ethtool.OffloadsInUse(rig.Server.Name).TagStripping, nil })
	}
	require.True(t, strips())
	assert.Contains(t, stripping(switchable, always).requireWorks(t, rig, options, nativeHook).String(), "rxvlan was turned off")
	assert.False(t, strips())
}

func TestFilterStandsInForTCXOnOldKernels(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{KernelAddr: true})
	k := &standIn{driver: "bond", version: [2]int{6, 1}}
	filters := func() []netlink.Filter {
		server, err := rig.Server.Namespace.Netlink().LinkByName(rig.Server.Name)
		require.NoError(t, err)
		found, err := rig.Server.Namespace.Netlink().FilterList(server, netlink.HANDLE_MIN_INGRESS)
		require.NoError(t, err)
		return found
	}
	b := bench{t, k.requireWorks(t, rig, options, tcHook), rig, nictest.PacketWire(t, rig.Client), newHostView(t, rig.Server)}
	b.expect(toStack, tcp(own4, 1))
	b.expect(toHost, tcp(other4, 1))

	// Nothing removes the filter of a process that is killed, but it lets every frame pass.
	b.KeepClaimed()
	require.NoError(t, b.Close())
	require.Len(t, filters(), 1)
	until(t, "the host to get the address", func() bool {
		require.NoError(t, b.wire.Inject(tcp(own4, 1)))
		frame, err := b.host.Capture()
		require.NoError(t, err)
		return frame != nil
	})
	next := k.requireWorks(t, rig, options, tcHook)
	require.Len(t, filters(), 1)
	require.NoError(t, next.Close())
	assert.Empty(t, filters())
}

func TestLentLinkHasNoPacketSocket(t *testing.T) {
	t.Parallel()
	rig, lent := testrig.Veth(t, testnet.VethOptions{}), driver.Options{Addrs: options.Addrs, Lent: true}
	nictest.RequireRefusal(t, unix.EINVAL, "not lent", opener(on(tcHook, rig.Server), lent))
	h := mustHold(t, rig.Server, lent).Handover()
	assert.True(t, strings.HasPrefix(string(h.State), string(format)), "programs of every release know this format")
	for _, fd := range h.Descriptors {
		family, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		assert.True(t, errors.Is(err, unix.ENOTSOCK) || family != unix.AF_PACKET)
	}
}
