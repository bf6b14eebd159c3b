package netdev

import (
	"bytes"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// Find returns the interface with that index in the calling thread's network
// namespace, if its hardware address shows that the index means the same there.
func Find(index int, mac nic.MAC) (netlink.Link, bool) {
	device, err := netlink.LinkByIndex(index)
	return device, err == nil && bytes.Equal(device.Attrs().HardwareAddr, mac[:])
}

// Counters reads an interface's statistics. The zero value reads zeros. Its
// methods must be called one at a time.
type Counters struct {
	handle *netlink.Handle
	index  int
	last   netlink.LinkStatistics
}

// CountersOf follows an interface of the calling thread's network namespace.
func CountersOf(index int) Counters {
	handle, _ := netlink.NewHandle(unix.NETLINK_ROUTE) // a link runs without them
	return Counters{handle: handle, index: index}
}

// Read returns the last figures again once the interface is gone.
func (c *Counters) Read() netlink.LinkStatistics {
	if c.handle != nil {
		if device, err := c.handle.LinkByIndex(c.index); err == nil && device.Attrs().Statistics != nil {
			c.last = *device.Attrs().Statistics
		}
	}
	return c.last
}

// Close releases the netlink socket.
func (c *Counters) Close() {
	if c.handle != nil {
		c.handle.Close()
		c.handle = nil
	}
}
