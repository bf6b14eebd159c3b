package netd

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// holdAsSuccessor holds the link, and takes on the streams that a dead program left there on netd's addresses.
func (k *keeper) holdAsSuccessor(options driver.Options) (driver.Holder, error) {
	link := k.setup.Link
	if len(k.config.FinisherArgs) == 0 {
		return link.Hold(options)
	}
	left := link.Inherit(options)
	defer left.Close()
	served := slices.DeleteFunc(netconf.Network{Addrs: left.Addrs}.IPs(), func(addr netip.Addr) bool { return !slices.Contains(options.Addrs, addr) })
	if options.PortsOnly { // both follow the host
		served = options.Addrs
	}
	if len(left.Descriptors) > 0 && len(served) == 0 {
		left.Close() // opening the link then has the old finisher reset them
	}
	holder, err := link.Hold(left.Apply(options))
	if len(left.Descriptors) > 0 && (err == nil || errors.Is(err, errors.ErrUnsupported)) {
		k.inherit(left, served)
		left.Commit()
	}
	return holder, err
}

// inherit prepares a finisher for the streams on the shared addresses, and one for those on addresses of the pool.
func (k *keeper) inherit(left *links.Inheritance, served []netip.Addr) {
	k.mu.Lock()
	defer k.mu.Unlock()
	pooled := slices.DeleteFunc(slices.Clone(served), func(addr netip.Addr) bool { return !slices.Contains(k.config.Pool, addr) })
	if len(pooled) > 0 {
		k.prepareFinisher(left, func(t *registry.Tenant) *control.Error { return k.registry.Dedicate(t, pooled...) })
	}
	if len(pooled) < len(served) {
		k.prepareFinisher(left, func(t *registry.Tenant) *control.Error {
			k.registry.HoldFreePorts(t)
			return nil
		})
	}
}

func (k *keeper) prepareFinisher(left *links.Inheritance, furnish func(*registry.Tenant) *control.Error) {
	t := &registry.Tenant{Token: rand.Text(), Name: k.setup.Link.String(), UID: left.UID, Privileged: true, Finisher: true}
	refusal := k.registry.Admit(t)
	if refusal == nil {
		refusal = furnish(t)
	}
	memory, err := duplicate(left.Descriptors)
	if refusal != nil {
		err = refusal
	}
	if err != nil {
		unixmsg.CloseAll(memory)
		k.registry.Evict(t)
		k.log.Warn("cannot finish the streams that a dead program left on the link", "cause", err)
		return
	}
	f := newFinisherProcess(t)
	f.assign(control.FinishOrder{Adopt: control.AllPorts()}, memory)
	k.finishers[t], k.inherited = f, append(k.inherited, f)
}

// startInherited returns once the finishers of the link's last user have said which ports they need.
func (k *keeper) startInherited(ctx context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range k.inherited {
		k.finishing.Go(func() { k.runFinisher(ctx, f) })
		k.await(f, control.FinishOrder{})
	}
	k.inherited = nil
	// The kernel was kept from those streams flow by flow, and is now by port.
	if link, ok := k.holder.(driver.FlowFilterer); ok {
		link.ReturnAllFlows()
	}
}
