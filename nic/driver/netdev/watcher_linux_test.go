package netdev

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
)

func TestWatcherFollowsTheInterface(t *testing.T) {
	for name, inside := range map[string]bool{"by notices": true, "from another namespace": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			veth := testrig.Veth(t, testnet.VethOptions{})
			kernel := veth.Server.Namespace.Netlink()
			link, err := kernel.LinkByName(veth.Server.Name)
			require.NoError(t, err)
			own := testrig.In(t, veth.Server.Namespace, func() (*Probe, error) { return NewProbe(link.Attrs().Index) })
			defer own.Close()
			probe, err := ProbeThrough(own.socket, link.Attrs().Index)
			require.NoError(t, err)
			defer probe.Close()
			from := veth.Client.Namespace
			if inside {
				from = veth.Server.Namespace
			}
			var last atomic.Pointer[Settings]
			defer testrig.In(t, from, func() (*Watcher, error) { return probe.Watch(func(s Settings) { last.Store(&s) }), nil }).Close()
			await := func(err error, wanted func(*Settings) bool) {
				t.Helper()
				require.NoError(t, err)
				require.Eventually(t, func() bool { return wanted(last.Load()) }, time.Minute, time.Millisecond)
			}
			first := last.Load()
			assert.Equal(t, []any{veth.Server.Name, nic.MAC(link.Attrs().HardwareAddr), 1500}, []any{first.Name, first.MAC, first.MTU})

			mac := nic.MAC{2, 5: 7}
			await(kernel.LinkSetHardwareAddr(link, mac[:]), func(s *Settings) bool { return s.MAC == mac && !s.Down })
			await(veth.Server.SetMTU(20_000), func(s *Settings) bool { return s.MTU == nic.MaxMTU })
			await(veth.Client.SetUp(false), func(s *Settings) bool { return s.Down })
			before := last.Load().Reconnects
			await(veth.Client.SetUp(true), func(s *Settings) bool { return !s.Down && s.Reconnects > before })
			require.NoError(t, veth.Server.SetUp(false))
			await(kernel.LinkSetName(link, "other"), func(s *Settings) bool { return s.Name == "other" })
			await(kernel.LinkDel(link), func(s *Settings) bool { return s.Gone })
		})
	}
}

func notice(family int, index int32, kind int, value uint32) []byte {
	request, about := nl.NewNetlinkRequest(unix.RTM_NEWLINK, 0), nl.NewIfInfomsg(family)
	about.Index, about.Flags = index, unix.IFF_LOWER_UP
	request.AddData(about)
	request.AddData(nl.NewRtAttr(kind, nl.Uint32Attr(value)))
	return request.Serialize()
}

func TestNoticesThatCallForAnAnnouncement(t *testing.T) {
	const eventFeatures = 2
	var s Settings
	for i, step := range []struct {
		notice     []byte
		reconnects uint32
	}{
		{notice(unix.AF_UNSPEC, 1, unix.IFLA_CARRIER_CHANGES, 6), 0},
		{notice(unix.AF_UNSPEC, 1, unix.IFLA_EVENT, eventFeatures), 0},
		{notice(unix.AF_UNSPEC, 2, unix.IFLA_EVENT, eventBondingFailover), 0},
		{notice(unix.AF_BRIDGE, 1, unix.IFLA_EVENT, eventBondingFailover), 0},
		{notice(unix.AF_UNSPEC, 1, unix.IFLA_EVENT, eventBondingFailover), 1},
		{notice(unix.AF_UNSPEC, 1, unix.IFLA_EVENT, eventNotifyPeers), 2},
		{notice(unix.AF_UNSPEC, 1, unix.IFLA_CARRIER_CHANGES, 8), 3},
	} {
		s.applyNotices(step.notice, 1)
		assert.Equal(t, step.reconnects, s.Reconnects, "step %d", i)
	}
}

func FuzzNotices(f *testing.F) {
	f.Add(notice(unix.AF_UNSPEC, 1, unix.IFLA_MTU, 1<<31))
	f.Add([]byte("'\x00\x00\x00\x10\x000000000000\x00000\x01\x00\x00\x0000000000\a\x0000000\x00")) // an attribute without padding
	f.Fuzz(func(t *testing.T, datagram []byte) {
		var s Settings
		s.applyNotices(datagram, 1)
		assert.LessOrEqual(t, s.MTU, nic.MaxMTU)
	})
}
