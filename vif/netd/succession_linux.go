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

// holdAsSuccessor opens the link for the keeper to hold. If a dead program left streams there on netd's addresses, it
// takes them over from that program's own finisher.
func (fs *finishers) holdAsSuccessor(options driver.Options) (driver.Holder, error) {
	link := fs.network.setup.Link
	if len(fs.config.FinisherArgs) == 0 {
		return link.Hold(options)
	}
	left := link.Inherit(options)
	defer left.Close()
	served := slices.DeleteFunc(netconf.Network{Addrs: left.Addrs}.IPs(), func(addr netip.Addr) bool { return !slices.Contains(options.Addrs, addr) })
	if options.PortsOnly { // Both the dead program and netd use the host's addresses.
		served = options.Addrs
	}
	if len(left.Descriptors) > 0 && len(served) == 0 {
		left.Close()
		return link.Hold(options) // This makes the old finisher reset the streams.
	}
	holder, err := left.Hold(options)
	if len(left.Descriptors) > 0 && (err == nil || errors.Is(err, errors.ErrUnsupported)) {
		fs.inherit(left, served)
		left.Commit()
	}
	return holder, err
}

// inherit prepares a finisher for the streams on the shared addresses, and one for those on addresses of the pool.
func (fs *finishers) inherit(left *links.Inheritance, served []netip.Addr) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	pooled := slices.DeleteFunc(slices.Clone(served), func(addr netip.Addr) bool { return !slices.Contains(fs.config.Pool, addr) })
	if len(pooled) > 0 {
		fs.prepare(left, func(t *registry.Tenant) *control.Error { return fs.registry.Dedicate(t, pooled...) })
	}
	if len(pooled) < len(served) {
		fs.prepare(left, func(t *registry.Tenant) *control.Error {
			fs.registry.HoldFreePorts(t)
			return nil
		})
	}
}

func (fs *finishers) prepare(left *links.Inheritance, assignAddrsOrPorts func(*registry.Tenant) *control.Error) {
	t := &registry.Tenant{Token: rand.Text(), Name: fs.network.setup.Link.String(), UID: left.UID, Privileged: true, Finisher: true}
	refusal := fs.registry.Admit(t)
	if refusal == nil {
		refusal = assignAddrsOrPorts(t)
	}
	memory, err := duplicate(left.Descriptors)
	if refusal != nil {
		err = refusal
	}
	if err != nil {
		unixmsg.CloseAll(memory)
		fs.registry.Evict(t)
		fs.log.Warn("cannot finish the streams that a dead program left on the link", "cause", err)
		return
	}
	f := newFinisherProcess(t)
	f.assign(control.FinishOrder{Adopt: control.AllPorts()}, memory)
	fs.byTenant[t], fs.inherited = f, append(fs.inherited, f)
}

// startInherited starts the finishers for the streams of the link's last user, and returns once they have said which
// ports they need.
func (fs *finishers) startInherited(ctx context.Context) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.inherited {
		fs.running.Go(func() { fs.run(ctx, f) })
		fs.orderAndWait(f, control.FinishOrder{})
	}
	fs.inherited = nil
	// Until now the link diverted those streams from the kernel flow by flow. From now on it diverts their ports.
	if link, ok := fs.forwarders.holder.(driver.FlowFilterer); ok {
		link.ReturnAllFlows()
	}
}
