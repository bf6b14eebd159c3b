//go:build guest && linux

package guest

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet/guest"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/xdp"
)

// An xdpCase is an interface that Duet shares with the host.
type xdpCase struct {
	name            string
	setUp, tearDown string // scripts
	failover        string // a script after which Duet must announce its address, or ""
	link, options   string
	host            string // the interface of the host's own address, if not link
	vlan            string // DUET_VLAN
	subnet          int    // 198.18.subnet.0/24; that of the VLAN is 100
	shareAddr       bool   // DUET_ADDR=host
	sockets         int    // the fewest AF_XDP sockets; zero where Duet may use another hook
	zeroCopy        bool   // on the current kernel
}

const (
	addVLAN    = "ip link set igb0 up; ip link add link igb0 name vlan100 up type vlan id 100"
	removeVLAN = "ip link del vlan100; ip link set igb0 down"
)

var xdpCases = []xdpCase{
	{name: "igb", link: "igb0", zeroCopy: true, sockets: 1, setUp: "ip link set igb0 up", tearDown: "ip link set igb0 down"},
	{name: "host-address", link: "igb0", shareAddr: true, zeroCopy: true, sockets: 1,
		setUp: "ip link set igb0 up", tearDown: "ip link set igb0 down"},
	{name: "igb-copy", link: "igb0", options: ",copy", sockets: 1, setUp: "ip link set igb0 up", tearDown: "ip link set igb0 down"},
	{name: "igb-tc", link: "igb0", options: ",hook=tc", setUp: "ip link set igb0 up", tearDown: "ip link set igb0 down"},
	{name: "virtio-one-queue", link: "virtio0", zeroCopy: true, sockets: 1,
		setUp: "ethtool -L virtio0 combined 1; ip link set virtio0 up", tearDown: "ip link set virtio0 down"},
	{name: "virtio", link: "virtio0", zeroCopy: true, sockets: 2,
		setUp: "ethtool -L virtio0 combined 2; ip link set virtio0 up", tearDown: "ip link set virtio0 down"},
	{name: "bond", link: "bond1", tearDown: "ip link del bond1", failover: "read active < /sys/class/net/bond1/bonding/active_slave; ip link set $active down",
		setUp: `ip link add bond1 type bond mode active-backup miimon 100
			ip link set igb0 master bond1; ip link set igb1 master bond1; ip link set bond1 up`},
	{name: "vlan-device", link: "vlan100", subnet: 100, setUp: addVLAN, tearDown: removeVLAN},
	{name: "vlan-tagged", link: "igb0", host: "vlan100", vlan: "100", subnet: 100, zeroCopy: true, sockets: 1,
		setUp: addVLAN, tearDown: removeVLAN},
}

func TestXDPOnCurrentKernel(t *testing.T) { testXDP(t, guest.CurrentKernel) }

// Linux 6.1 has no zero-copy mode for igb or virtio-net.
func TestXDPOnStableKernel(t *testing.T) { testXDP(t, guest.StableKernel) }

func testXDP(t *testing.T, kernel guest.Kernel) {
	if !guest.Inside() {
		virtio, network := guest.MultiQueueNIC(t, virtioSlot, 4)
		m := networkMachine(t, kernel, []string{"igb", "bonding", "8021q", "sch_ingress", "cls_bpf"}, virtio, guest.IGB(igbSlot), guest.IGB(secondIGBSlot))
		m.Network = network
		guest.Run(t, m)
		return
	}
	r := newRig(t)
	r.adopt(t, map[guest.Slot]string{virtioSlot: "virtio0", igbSlot: "igb0", secondIGBSlot: "igb1"})
	r.joinVLAN(t)
	for i, c := range xdpCases {
		c.zeroCopy = c.zeroCopy && kernel == guest.CurrentKernel
		// The hub keeps frames for a NIC that is down, so each case has addresses of its own.
		t.Run(c.name, func(t *testing.T) {
			r.sharesWithHost(t, c, fmt.Sprintf("198.18.%d.%d", c.subnet, 30+i), fmt.Sprintf("198.18.%d.%d", c.subnet, 40+i))
		})
	}
}

// joinVLAN gives the client an address on VLAN 100, through Linux's own VLAN device.
func (r *rig) joinVLAN(t *testing.T) {
	r.clientShell(t, "ip link add link "+r.client.Name+" name tagged up type vlan id 100; ip addr add 198.18.100.1/24 dev tagged")
}

// sharesWithHost moves bulk data through Duet, while a stream of the host's own lasts from before Duet starts until after it has ended.
func (r *rig) sharesWithHost(t *testing.T, c xdpCase, hostAddr, duetAddr string) {
	useDir(t)
	host := cmp.Or(c.host, c.link)
	r.shell(t, c.setUp+"; ip addr add "+hostAddr+"/24 dev "+host)
	defer r.shell(t, "ip addr flush dev "+host+"; "+c.tearDown)
	hosts := startTransfer(t, r.dialKernelEcho(t, hostAddr), retry)
	hosts.awaitProgress(t)

	addr := duetAddr + "/24"
	if c.shareAddr {
		addr, duetAddr = "host", hostAddr
	}
	link := "xdp:" + c.link + c.options
	t.Log(r.shell(t, fmt.Sprintf("duet doctor --try %s --addr %s --vlan=%s --neighbour 198.18.%d.1", link, addr, c.vlan, c.subnet)))
	hosts.awaitProgress(t)

	peer := r.start(t, root, []string{"DUET_LINK=" + link, "DUET_ADDR=" + addr, "DUET_VLAN=" + c.vlan}, "peer")
	conn := dialEcho(t, peer, duetAddr)
	sockets, zeroCopy := xdpSockets(t, peer.cmd.Process.Pid)
	t.Logf("%d AF_XDP sockets, %d of them in zero-copy mode", sockets, zeroCopy)
	assert.GreaterOrEqual(t, sockets, c.sockets)
	if c.zeroCopy {
		assert.GreaterOrEqual(t, zeroCopy, c.sockets, "sockets in zero-copy mode")
	} else {
		assert.Zero(t, zeroCopy, "sockets in zero-copy mode")
	}
	echoBulk(t, conn)
	// So many flows reach every queue.
	for n := range 16 {
		other := dialEcho(t, peer, duetAddr)
		require.NoError(t, echo(other, chunk(n)))
		hangUp(t, other)
	}
	hosts.awaitProgress(t)

	if c.zeroCopy && !c.shareAddr {
		// In this mode the host's frames too arrive in Duet's buffers, so a program that is stopped must not use them all up.
		require.NoError(t, peer.cmd.Process.Signal(syscall.SIGSTOP))
		sendDatagrams(t, duetAddr+":9", 8192)
		hosts.awaitProgress(t)
		require.NoError(t, peer.cmd.Process.Signal(syscall.SIGCONT))
	}

	hangUp(t, conn)
	if c.failover != "" {
		// With no connection open, only an announcement can tell the client of the address.
		r.clientShell(t, "echo 1 > /proc/sys/net/ipv4/conf/"+r.client.Name+"/arp_accept; ip neigh flush to "+duetAddr)
		r.shell(t, c.failover)
		r.requireNeighbour(t, duetAddr, true, igbSlot.MAC())
		hangUp(t, dialEcho(t, peer, duetAddr))
	}
	peer.stop(t, syscall.SIGTERM)
	attrs, err := r.servers.Device(c.link).Attrs()
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		now, err := r.servers.Device(c.link).Attrs()
		taken := err != nil || now.Xdp != nil && now.Xdp.Attached
		_ = r.servers.Do(func() error {
			taken = taken || xdp.InUse(attrs.Index)
			return nil
		})
		return !taken
	}, patience, retry, "Duet's program stays on the interface")
	hosts.awaitProgress(t)
	hosts.finish(t)
}

func sendDatagrams(t *testing.T, address string, count int) {
	conn, err := net.Dial("udp", address)
	require.NoError(t, err)
	defer conn.Close()
	for range count {
		_, err := conn.Write([]byte("unread"))
		require.NoError(t, err)
	}
}

// dialKernelEcho returns a connection to the kernel's stack in the servers' namespace, which echoes it.
func (r *rig) dialKernelEcho(t *testing.T, host string) (conn net.Conn) {
	listener := testrig.In(t, r.servers, func() (net.Listener, error) { return net.Listen("tcp", host+":0") })
	defer listener.Close()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		conn, err = net.DialTimeout("tcp", listener.Addr().String(), 5*time.Second)
		require.NoError(c, err)
	}, patience, retry)
	far, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = conn.Close(), far.Close() })
	go func() { _, _ = io.Copy(struct{ io.Writer }{far}, struct{ io.Reader }{far}) }()
	return conn
}

// xdpSockets asks the kernel how many AF_XDP sockets a process has, and how many of those are in zero-copy mode.
func xdpSockets(t *testing.T, pid int) (all, zeroCopy int) {
	process, err := unix.PidfdOpen(pid, 0)
	require.NoError(t, err)
	defer unix.Close(process)
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	require.NoError(t, err)
	seen := map[uint64]bool{}
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		fd, err := unix.PidfdGetfd(process, number, 0)
		if err != nil {
			continue // it has been closed
		}
		var file unix.Stat_t
		require.NoError(t, unix.Fstat(fd, &file))
		if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_XDP && !seen[file.Ino] {
			seen[file.Ino] = true
			options, err := unix.GetsockoptInt(fd, unix.SOL_XDP, unix.XDP_OPTIONS)
			require.NoError(t, err)
			zeroCopy += options & unix.XDP_OPTIONS_ZEROCOPY
		}
		require.NoError(t, unix.Close(fd))
	}
	return len(seen), zeroCopy
}
