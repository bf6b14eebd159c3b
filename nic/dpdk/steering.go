//go:build dpdk && linux && cgo

package dpdk

// #include "glue.h"
import "C"

import (
	"net/netip"
	"unsafe"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/rss"
)

// steering spreads the started device's RSS table evenly over its queues, and returns the settings that the device then reports.
func (p *port) steering() rss.Table {
	table := rss.Table{Queues: len(p.rings)}
	var set C.struct_duet_rss
	if !bool(p.config.rss) || C.duet_port_spread(p.id, p.config.queues, &set) < 0 {
		return table
	}
	table.Key = C.GoBytes(unsafe.Pointer(&set.key), C.int(set.key_len))
	for _, queue := range set.table[:set.table_len] {
		table.Indirection = append(table.Indirection, uint32(queue))
	}
	table.IPv4, table.IPv6 = hashed(set.ipv4, set.tcp4), hashed(set.ipv6, set.tcp6)
	return table
}

func hashed(ip, tcp C.bool) rss.Fields {
	switch {
	case bool(tcp):
		return rss.AddrsAndPorts
	case bool(ip):
		return rss.Addrs
	default:
		return rss.Unknown
	}
}

func (l *link) QueueOf(local, remote netip.AddrPort) (queue int, known bool) {
	return l.steering.QueueOf(local, remote)
}

var _ driver.Hasher = (*link)(nil)

func (l *link) Hash() rss.Table { return l.steering }
