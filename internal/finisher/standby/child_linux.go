package standby

import (
	"errors"
	"slices"

	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

type child = launch.Child[order, report]

// startChild returns a process that stands by.
func (f *Finisher) startChild() (*child, error) {
	return launch.Start(launch.Link, f.name.String(), order{Leave: true}, f.instruct)
}

func (f *Finisher) instruct(c *child) error {
	switch r, err := receive(c); {
	case err != nil:
		return err
	case r.Protocol != protocol || r.Format != links.StreamFormat:
		return errors.New("it is of another release")
	case f.name.Kind == "dpdk" && !r.DPDK:
		return errors.New("it was built without DPDK")
	}
	if err := c.Conn.Send(order{Link: &linkOrder{Name: f.name, Options: f.options}}); err != nil {
		return err
	}
	if _, err := receive(c); err != nil {
		return err
	}
	var share, claim driver.Handover
	if sharer, ok := f.link.(driver.Sharer); ok {
		var err error
		if claim, err = sharer.Claim(); err != nil {
			return err
		}
		share, _ = sharer.Share() // without it, the finisher opens the link afresh
	}
	err := errors.Join(
		c.Conn.Send(order{Claim: claim.State}, claim.Descriptors...),
		c.Conn.Send(order{Share: share.State}, share.Descriptors...),
		c.Conn.Send(order{Network: &f.addressing, Commit: len(f.predecessor) > 0}, slices.Concat(f.memory, f.predecessor)...))
	if err == nil {
		_, err = receive(c)
	}
	return err
}

func receive(c *child) (report, error) {
	r, err := c.Receive()
	if err == nil && r.Error != "" {
		err = errors.New(r.Error)
	}
	return r, err
}
