package switcher

import (
	"fmt"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif"
)

// A DirectLink is an open link that the server has leased to this program.
type DirectLink struct {
	nic.Link
	Name string
	// Drain is the longest that the link is served after a switch away from it.
	Drain time.Duration
}

// Netd is the [Server] of a program that is attached to netd. It opens the links that netd
// grants, so that package vif need not know any driver.
type Netd struct{ *vif.Client }

// Acquire implements [Server].
func (n Netd) Acquire() (*DirectLink, error) {
	grant, err := n.RequestDirect()
	if err != nil {
		return nil, err
	}
	defer unixmsg.CloseAll(grant.Handover.Descriptors)
	name := links.Name{Kind: grant.Kind, Device: grant.Device}
	direct := &DirectLink{Name: name.String(), Drain: grant.Drain}
	if len(grant.Handover.State) > 0 {
		direct.Link, err = name.Resume(grant.Handover)
	} else {
		direct.Link, err = name.Open(grant.Options)
	}
	if err != nil {
		n.ReleaseDirect(true)
		return nil, fmt.Errorf("open the direct link: %w", err)
	}
	return direct, nil
}
