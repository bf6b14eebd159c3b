package nictest

import (
	"net/netip"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// testEverythingOnce passes plain frames and each offload through one harness.
func testEverythingOnce(f *fixture) {
	require.Equal(f, f.config.MTU, f.Link.Info().MTU)
	f.exchange(100, 101, f.maxFrame-1, f.maxFrame)
	if f.Link.Info().Checksum {
		testChecksumOffload(f)
	}
	if f.Link.Info().Segmentation {
		testSegmentationOffload(f)
	}
	testGroups(f)
}

// setFilter does nothing on a link that receives everything.
func (f *fixture) setFilter(filter nic.Filter) {
	filterer, ok := f.Link.(nic.Filterer)
	if f.Filterer != nil {
		filterer, ok = f.Filterer, true
	}
	if ok {
		require.NoError(f, filterer.SetFilter(filter))
	}
}

// Frames to a group, or to all, arrive and wake a sleeper.
func testGroups(f *fixture) {
	group4 := end{nic.MAC{0x01, 0x00, 0x5e, 1, 2, 3}, netip.MustParseAddr("239.1.2.3")}
	group6 := end{nic.MAC{0x33, 0x33, 0, 0, 0, 0xfb}, netip.MustParseAddr("ff02::fb")}
	everyone := end{nic.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, netip.MustParseAddr("255.255.255.255")}
	f.setFilter(nic.Filter{Addrs: []netip.Addr{f.near.addr}, Groups: []netip.Addr{group4.addr, group6.addr}, BroadcastPorts: []uint16{9}})
	for _, to := range []end{group4, group6, everyone} {
		from := end{f.far.mac, farAddr}
		if to.addr.Is6() {
			from.addr = farAddr6
		}
		want := f.udp(from, to, 0, numbered(0, f.config.MTU-ipv6Len-udpLen))
		f.receive(0, window)
		injected := background(func() error { return f.Wire.Inject(want) })
		require.Equal(f, want, f.sleepUntilFrame())
		require.NoError(f, <-injected)
		if _, ok := f.queue.(driver.Pollable); ok {
			f.inject(want)
			f.until("a frame, and the descriptor to say so", func() bool { return f.isReadable() && len(f.poll(f.queue, 1)) == 1 })
		}
	}
}

// A link opened with no address, as for DHCP, gets one later.
func testAddressComesLater(f *fixture) {
	testInfo(f)
	f.setFilter(nic.Filter{Addrs: []netip.Addr{f.near.addr}})
	f.exchange(minFrame)
}
