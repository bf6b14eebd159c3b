//go:build dpdk && linux && cgo

package dpdk

import (
	"bytes"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
)

const (
	packetDevice = "net_af_packet0,iface=" + testnet.ServerDevice
	udpPayload   = nic.HeaderLen + 20 + 8
)

func TestAFPacketConforms(t *testing.T) {
	harness := func(t *testing.T, c nictest.Config) nictest.Harness {
		rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU})
		return nictest.Harness{
			Link:   openIn(t, rig.Server.Namespace, packetDevice, c.Options),
			Wire:   nictest.PacketWire(t, rig.Client),
			SetUp:  rig.SetUp,
			Remove: rig.Server.Remove,
		}
	}
	nictest.Run(t, harness)
	t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, harness) })
}

// dialUDP connects a kernel socket to addr, which it finds at mac without asking.
func dialUDP(t *testing.T, from testnet.Device, addr netip.Addr, mac nic.MAC) *net.UDPConn {
	attrs, err := from.Attrs()
	require.NoError(t, err)
	require.NoError(t, from.Namespace.Netlink().NeighSet(&netlink.Neigh{
		LinkIndex: attrs.Index, State: netlink.NUD_PERMANENT, IP: addr.AsSlice(), HardwareAddr: mac[:],
	}))
	conn := testrig.In(t, from.Namespace, func() (*net.UDPConn, error) {
		return net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9)))
	})
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func write(t *testing.T, conn net.Conn, payload []byte) {
	_, err := conn.Write(payload)
	require.NoError(t, err)
}

func TestAFPacketReceivesASuperFrameWhole(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	l := keepOpen(t, rig.Server.Namespace, packetDevice, options)
	conn := dialUDP(t, rig.Client, options.Addrs[0], l.Info().MAC)
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		assert.NoError(t, unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, 1448))
	}))
	// A little more than the 45 segments that TCP puts in one frame.
	payload := bytes.Repeat([]byte("0123456789"), 6530)
	write(t, conn, payload)

	var got []byte
	for len(got) < len(payload) { // an old kernel cuts up UDP for a veth
		frame := nextFrame(t, l.Queues()[0])
		assert.Equal(t, nic.ChecksumMaybeUnfinished, frame.Checksum)
		got = append(got, frame.Data[udpPayload:]...)
	}
	assert.True(t, bytes.Equal(payload, got))
}

func TestAFPacketAndTheKernelIgnoreEachOther(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{KernelAddr: true})
	l := keepOpen(t, rig.Server.Namespace, packetDevice, options)
	attrs, err := rig.Server.Attrs()
	require.NoError(t, err)
	kernelMAC := nic.MAC(attrs.HardwareAddr)
	assert.NotEqual(t, kernelMAC, l.Info().MAC, "the kernel would take the stack's frames for its own")

	everyone := nic.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	write(t, dialUDP(t, rig.Server, testnet.ClientAddr.Addr(), everyone), []byte("from the kernel"))
	write(t, dialUDP(t, rig.Client, testnet.KernelAddr.Addr(), kernelMAC), []byte("to the kernel"))
	write(t, dialUDP(t, rig.Client, options.Addrs[0], l.Info().MAC), []byte("to the stack"))
	assert.Equal(t, "to the stack", string(nextFrame(t, l.Queues()[0]).Data[udpPayload:]))
}

func TestAFPacketLeavesTheInterfaceAsItWas(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	handle := rig.Server.Namespace.Netlink()
	iface, err := handle.LinkByName(testnet.ServerDevice)
	require.NoError(t, err)
	for _, set := range []func(netlink.Link) error{handle.SetPromiscOff, handle.SetPromiscOn} {
		require.NoError(t, set(iface))
		before, err := rig.Server.Attrs()
		require.NoError(t, err)
		require.NoError(t, openError(rig.Server.Namespace, packetDevice))
		after, err := rig.Server.Attrs()
		require.NoError(t, err)
		assert.Equal(t, before.RawFlags, after.RawFlags)
		assert.Equal(t, before.Promisc, after.Promisc)
	}
}

func TestAFPacketExplainsAnUnfitInterface(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	require.NoError(t, rig.Server.AddAddr(testnet.DuetAddr))
	assertExplains(t, openError(rig.Server.Namespace, packetDevice), "kernel holds 198.18.0.2", "ip addr del")
	require.NoError(t, rig.SetUp(false))
	assertExplains(t, openError(rig.Server.Namespace, packetDevice), "network is down", "ip link set server0 up")
}
