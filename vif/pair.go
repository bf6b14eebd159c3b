package vif

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
)

// Serves reports whether addr may be that of a program with which [Client.Pair] can work. It never waits.
func (c *Client) Serves(addr netip.Addr) bool {
	ranges := c.served.Load()
	return ranges != nil && slices.ContainsFunc(*ranges, func(r control.AddrRange) bool { return r.Contains(addr) })
}

// Pair returns a descriptor of size bytes of sealed memory, which netd gives to no other program than the one
// at the far end of this program's TCP connection. It asks until that program has asked too, or ctx ends.
func (c *Client) Pair(ctx context.Context, local, remote netip.AddrPort, size int) (memory int, err error) {
	request := control.Request{Op: control.OpPair, Pair: &control.Pair{Local: local, Remote: remote, Size: size}}
	for pause := time.Millisecond; ; pause *= 2 {
		c.mu.Lock()
		_, descriptors, err := c.current.Load().call(request)
		c.mu.Unlock()
		if err == nil && len(descriptors) == 1 {
			return descriptors[0], nil
		}
		if unixmsg.CloseAll(descriptors); err != nil {
			return -1, err
		}
		select {
		case <-ctx.Done():
			return -1, ctx.Err()
		case <-time.After(pause):
		}
	}
}
