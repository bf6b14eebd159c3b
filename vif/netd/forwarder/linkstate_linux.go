package forwarder

import (
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/netd/internal/orders"
)

// followLink tells the loops and the keeper of each change of the link, for as long as the process runs.
func (p *process) followLink(outdated <-chan struct{}) {
	for outdated != nil {
		<-outdated
		var state driver.State
		state, outdated = driver.StateOf(p.link)
		for _, l := range p.loops {
			l.betweenTurns(func() { l.forwarder.SetLinkState(state) })
			l.wake()
		}
		_ = p.keeper.Send(orders.Report{State: &state}) // The first loop notices a keeper that has gone.
	}
}
