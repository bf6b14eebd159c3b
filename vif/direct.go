package vif

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/internal/control"
)

// A Grant is netd's lease of a direct link to a program with a dedicated address.
type Grant struct {
	// Kind and Device name the link, such as "xdp" and "eth2".
	Kind, Device string
	// Handover has the link's descriptors and state if the keeper has opened the link. The caller must
	// close the descriptors. If the state is empty, the caller opens the link itself, with Options.
	Handover driver.Handover
	Options  driver.Options
	// Drain is the longest that the link should be served after a switch away from it.
	Drain time.Duration
}

// RequestDirect leases a direct link. The lease lasts until [Client.ReleaseDirect].
func (c *Client) RequestDirect() (Grant, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply, descriptors, err := c.current.Load().call(control.Request{Op: control.OpAcquire})
	grant := reply.Grant
	if grant == nil {
		unixmsg.CloseAll(descriptors)
		return Grant{}, cmp.Or(err, errors.New("netd's answer is malformed; run a netd of the same release"))
	}
	c.vf = grant.Link.Kind + ":" + grant.Link.Device
	return Grant{
		Kind: grant.Link.Kind, Device: grant.Link.Device, Drain: grant.Drain,
		Handover: driver.Handover{Descriptors: descriptors, State: grant.Held},
		Options:  driver.Options{Addrs: c.Network().IPs(), Queues: c.config.Queues, VLAN: grant.VLAN},
	}, nil
}

// ReleaseDirect ends the lease of a direct link, which the program must have closed. If the link is broken, netd
// offers it last from then on.
func (c *Client) ReleaseDirect(broken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.vf = ""
	_, _, _ = c.current.Load().call(control.Request{Op: control.OpReleaseDirect, On: broken})
}

// SetAuto says whether netd should order switches as the load changes.
func (c *Client) SetAuto(on bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _, err := c.current.Load().call(control.Request{Op: control.OpAuto, On: on})
	return err
}

// LoadInterval is how often [Client.ReportLoad] should be called.
const LoadInterval = control.LoadInterval

// ReportLoad tells netd how many frames a second the program receives.
func (c *Client) ReportLoad(load float64) {
	c.current.Load().send(control.Request{Op: control.OpLoad, Load: load})
}

// ServeOrders calls move for each of netd's orders to switch, until ctx ends.
func (c *Client) ServeOrders(ctx context.Context, move func(direct bool) (pause time.Duration, err error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case o := <-c.orders:
			pause, err := move(o.mode == control.Direct)
			outcome := &control.Outcome{Pause: pause}
			if err != nil {
				outcome.Error = err.Error()
			}
			o.from.send(control.Request{Op: control.OpDone, Outcome: outcome})
		}
	}
}

func (s *session) send(request control.Request) (sent bool) {
	request.Version = control.Version
	return s.conn.Send(request) == nil
}
