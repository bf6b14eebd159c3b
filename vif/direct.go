package vif

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/internal/control"
)

// A Direct is a link that netd has leased to an application with a dedicated address.
type Direct struct {
	nic.Link
	Name string
	// Drain is the longest that it should be served after a switch away from it.
	Drain time.Duration
}

// Acquire leases and opens a direct link. Close it, and then Yield.
func (c *Client) Acquire() (*Direct, error) {
	c.mu.Lock()
	reply, descriptors, err := c.current.Load().call(control.Request{Op: control.OpAcquire})
	defer unixmsg.CloseAll(descriptors)
	grant := reply.Grant
	if grant != nil {
		c.vf = grant.Link.String()
	}
	c.mu.Unlock()
	if grant == nil {
		return nil, cmp.Or(err, errors.New("netd's answer is malformed; run a netd of the same release"))
	}
	d := &Direct{Name: grant.Link.String(), Drain: grant.Drain}
	if len(grant.Held) > 0 {
		d.Link, err = grant.Link.Resume(driver.Handover{Descriptors: descriptors, State: grant.Held})
	} else {
		d.Link, err = grant.Link.Open(driver.Options{Addrs: c.Network().Hosts(), Queues: c.config.Queues, VLAN: grant.VLAN})
	}
	if err != nil {
		c.Yield(true)
		return nil, fmt.Errorf("open the direct link: %w", err)
	}
	return d, nil
}

// Yield ends the lease of a direct link that has been closed. netd offers a broken one last.
func (c *Client) Yield(broken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.vf = ""
	_, _, _ = c.current.Load().call(control.Request{Op: control.OpYield, On: broken})
}

// SetAuto says whether netd should order switches as the load changes.
func (c *Client) SetAuto(on bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _, err := c.current.Load().call(control.Request{Op: control.OpAuto, On: on})
	return err
}

// ReportLoad tells netd how many frames a second the application receives.
func (c *Client) ReportLoad(load float64) {
	c.current.Load().tell(control.Request{Op: control.OpLoad, Load: load})
}

// Obey calls move for each of netd's orders to switch, until ctx ends.
func (c *Client) Obey(ctx context.Context, move func(direct bool) (pause time.Duration, err error)) {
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
			o.from.tell(control.Request{Op: control.OpDone, Outcome: outcome})
		}
	}
}

func (s *session) tell(request control.Request) (sent bool) {
	request.Version = control.Version
	return s.conn.Send(request) == nil
}
