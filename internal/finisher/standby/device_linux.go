package standby

import (
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/links"
)

// A device is the finisher's access to the program's link.
type device struct {
	name    links.Name
	options driver.Options
	claim   driver.Handover // keeps the kernel from removing the TAP device or the XDP program
	share   driver.Handover // the program's open link; empty once it has been used, or if the driver cannot share one
	link    nic.Link        // nil while closed
}

// open resumes the program's link the first time, if that can be done, and otherwise opens it afresh.
func (d *device) open() (err error) {
	if d.link != nil {
		return nil
	}
	if len(d.share.Descriptors) > 0 {
		d.link, err = d.name.Resume(d.share)
		d.dropShare()
		if err == nil {
			return nil
		}
	}
	options := d.options
	options.Claim, options.NoWait = d.claim, true // or this process would ask itself to give way
	link, err := d.name.Open(options)
	if err != nil {
		return err
	}
	d.link = link
	if sharer, ok := link.(driver.Sharer); ok {
		claim, err := sharer.Claim()
		if err == nil {
			err = d.keepClaim(claim)
		}
		if err != nil {
			d.close()
			return err
		}
	}
	return nil
}

func (d *device) keepClaim(claim driver.Handover) error {
	own, err := handover.DuplicateAll(claim.Descriptors)
	if err != nil {
		return err
	}
	d.dropClaim()
	d.claim = driver.Handover{Descriptors: own, State: claim.State}
	return nil
}

// close closes the link, and keeps the claim so that the link can be opened again.
func (d *device) close() {
	if sharer, ok := d.link.(driver.Sharer); ok {
		sharer.KeepClaimed()
	}
	if d.link != nil {
		_ = d.link.Close()
	}
	d.link = nil
	d.dropShare()
}

// abandon closes the link and gives up the claim, which leaves nothing in the kernel.
func (d *device) abandon() {
	d.close()
	d.name.Abandon(d.claim)
	d.dropClaim()
}

func (d *device) dropShare() {
	unixmsg.CloseAll(d.share.Descriptors)
	d.share = driver.Handover{}
}

func (d *device) dropClaim() {
	unixmsg.CloseAll(d.claim.Descriptors)
	d.claim = driver.Handover{}
}
