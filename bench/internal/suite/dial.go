//go:build linux

package suite

import (
	"context"
	"net"
	"time"
)

// dialTimeout is short, as a SYN to a server that is still starting is lost for a second.
const dialTimeout = 250 * time.Millisecond

func dial(ctx context.Context, r *rig, port uint16) (c net.Conn, err error) {
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	err = r.client.Do(func() error {
		c, err = dialer.DialContext(ctx, "tcp", r.at(port).String())
		return err
	})
	return c, err
}

// converse makes a connection that ends with ctx, or when talk returns.
func converse(ctx context.Context, r *rig, port uint16, talk func(net.Conn) error) error {
	c, err := dial(ctx, r, port)
	if err != nil {
		return err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Now()) })()
	return talk(c)
}
