package engine

import (
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/finisher/standby"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// shareLink tells the finisher of a link that is open, or with nil that the link is about to be closed for good.
func (e *Engine) shareLink(link nic.Link) {
	if e.config.Finisher != nil {
		e.config.Finisher.SetLink(link)
	}
}

// tellFinisher needs the network's lock.
func (e *Engine) tellFinisher(state *addressing.State) {
	if e.config.Finisher == nil {
		return
	}
	a := standby.Addressing{Network: netconf.Network{Addrs: state.Addrs, Routes: state.Routes, MTU4: state.MTU4, MTU6: state.MTU6}, Release: state.Release}
	if state.Leased {
		a.LeaseEnd = epoch.Add(state.LeaseEnd)
	}
	e.config.Finisher.SetAddressing(a)
}

// inherit distributes a predecessor's streams among the loops. They must not run yet, or they would reset those streams.
func (e *Engine) inherit() (some bool) {
	if e.config.Inherited == nil {
		return false
	}
	e.eachLoop(func(l *Loop) {
		l.stack.SetAdoptedRoutes(e.config.InheritedNetwork.Addrs, e.config.InheritedNetwork.Routes)
	})
	for _, descriptors := range e.config.Inherited() {
		streams, err := connmem.Read(descriptors, 0)
		if err != nil {
			e.log().Warn("duet: the last program's unfinished streams cannot be read, and are reset", "link", e.config.Name, "error", err)
		}
		for _, s := range streams {
			some = e.pickLoop().stack.Adopt(s) || some
		}
	}
	return some
}

// loadInherited makes the streams independent of the predecessor's memory. If the link
// diverts them from the host, it gives them back when the last has ended.
func (e *Engine) loadInherited(link nic.Link) {
	e.eachStack((*tcpip.Stack).LoadAdopted)
	if filterer, ok := link.(driver.FlowFilterer); ok && e.config.Role.UsesKernelAddrs() {
		go func() {
			e.awaitInherited()
			if !e.leaving.Load() {
				filterer.ReturnAllFlows()
			}
		}()
	}
}

func (e *Engine) awaitInherited() {
	for e.hasInherited() {
		select {
		case <-e.running.Done():
			return
		case <-time.After(drainCheck):
		}
	}
}

func (e *Engine) hasInherited() (some bool) {
	e.eachLoop(func(l *Loop) { some = some || l.stack.Stats().Adopted > 0 })
	return some
}

// leavesInherited decides whether Shutdown leaves streams to the finisher. They are not this program's to wait for or to reset.
func (e *Engine) leavesInherited() bool {
	if e.config.Finisher != nil && e.hasInherited() {
		e.leaving.Store(true)
	}
	return e.leaving.Load()
}

// closePrimary closes the primary link once the loops have stopped using it.
func (e *Engine) closePrimary(link nic.Link) {
	if !e.leaving.Load() {
		e.shareLink(nil)
		_ = link.Close()
		return
	}
	var blobs []*connmem.Hold
	e.eachLoop(func(l *Loop) { blobs = append(blobs, l.stack.QueuedBlobs()...) })
	e.config.Finisher.Leave(blobs)
}
