package xdp

import (
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	bpflink "github.com/cilium/ebpf/link"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

func TestVLANRefusals(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	nictest.RequireRefusal(t, unix.EINVAL, "DUET_VLAN", opener(rig.Server, driver.Options{VLAN: 4095}))
	nictest.RequireRefusal(t, unix.EINVAL, "`ethtool -K server0 rxvlan off`, and `ethtool -K PEER txvlan off`", opener(rig.Server, driver.Options{VLAN: 1}))
}

// The program is moved to the hook that a NIC without XDP would get.
func TestVLANInTheGenericHook(t *testing.T) {
	b := newBench(t, driver.Options{Addrs: []netip.Addr{own6}, VLAN: 9})
	program, err := loadProgram(classifier{tables: b.program.tables, vlan: 9}, 1500)
	require.NoError(t, err)
	defer program.Close()
	require.NoError(t, b.program.attachment.Detach())
	attachment := testrig.In(t, b.rig.Server.Namespace, func() (*bpflink.RawLink, error) {
		return bpflink.AttachRawLink(bpflink.RawLinkOptions{
			Program: program, Attach: ebpf.AttachXDP, Target: b.device.index, Flags: uint32(bpflink.XDPGenericMode),
		})
	})
	defer attachment.Close()
	b.expect(toStack, tcp(own6, 1))
	b.expect(toBoth, numberedCopy(1))
	b.expect(toHost, tagged(10, tcp(own6, 1)))
}
