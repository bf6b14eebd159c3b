package links

import (
	"errors"
	"fmt"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/dpdk"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/tap"
	"github.com/duet/duet/nic/xdp"
)

// An opener has the entry points of a driver. It lacks hold and resume if the driver's links cannot outlive their process.
type opener struct {
	open   func(device string, o driver.Options) (nic.Link, error)
	hold   func(device string, o driver.Options) (driver.Holder, error)
	resume func(h driver.Handover) (nic.Link, error)
}

var drivers = map[string]opener{
	"tap":  {open: tap.Open, hold: tap.Hold, resume: tap.Resume},
	"xdp":  {open: xdp.Open, hold: xdp.Hold, resume: xdp.Resume},
	"dpdk": {open: dpdk.Open},
}

// Open opens the link for this process alone. A dead program's finisher resets its streams and gives the link up.
func (n Name) Open(o driver.Options) (nic.Link, error) { return n.open(o, n.evictFinisher) }

// open calls acquire, which settles with the link's finisher, only if the link has a driver.
func (n Name) open(o driver.Options, acquire func(driver.Options) driver.Options) (nic.Link, error) {
	d, known := drivers[n.Kind]
	if !known {
		return nil, errNoLink(n.String())
	}
	return d.open(n.Device, acquire(o))
}

// Hold opens the link for runners to resume. If the error matches
// [errors.ErrUnsupported], each runner must open the link itself.
func (n Name) Hold(o driver.Options) (driver.Holder, error) { return n.hold(o, n.evictFinisher) }

func (n Name) hold(o driver.Options, acquire func(driver.Options) driver.Options) (driver.Holder, error) {
	d, err := n.holdingDriver()
	if err != nil {
		return nil, err
	}
	return d.hold(n.Device, acquire(o))
}

// Resume runs a held link, by the rules of [driver.Holder]. The descriptors in h
// remain the caller's.
func (n Name) Resume(h driver.Handover) (nic.Link, error) {
	d, err := n.holdingDriver()
	if err != nil {
		return nil, err
	}
	return d.resume(h)
}

func (n Name) holdingDriver() (opener, error) {
	switch d, known := drivers[n.Kind]; {
	case !known:
		return opener{}, errNoLink(n.String())
	case d.hold == nil:
		return opener{}, fmt.Errorf("hand over %q: %w: this kind of link ends with its process; open it in the process that runs it", n, errors.ErrUnsupported)
	default:
		return d, nil
	}
}
