package xdp

import (
	"net/netip"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/rss"
)

// learnSteering reads the device's RSS settings. It must run after the program is attached, which makes some drivers reset them.
func (l *running) learnSteering(device string) {
	settings, err := ethtool.Spreading(device)
	if err != nil || !settings.Toeplitz {
		return
	}
	fields := map[uint64]rss.Fields{ethtool.HashAddrs: rss.Addrs, ethtool.HashAddrs | ethtool.HashPorts: rss.AddrsAndPorts}
	l.steering.Key, l.steering.Indirection = settings.Key, settings.Indirection
	l.steering.IPv4, l.steering.IPv6 = fields[settings.TCP4], fields[settings.TCP6]
}

func (l *running) QueueOf(local, remote netip.AddrPort) (queue int, known bool) {
	return l.steering.QueueOf(local, remote)
}

var _ driver.Hasher = (*running)(nil)

func (l *running) Hash() rss.Table { return l.steering }
