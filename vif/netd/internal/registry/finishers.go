package registry

import (
	"crypto/rand"
	"slices"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// Bounds on finishers, each of which is a process.
const (
	MaxFinishers        = 256
	MaxFinishersPerUser = 32
)

// FinisherFor returns the finisher into which a dead tenant should be merged, or nil. Each user has only one finisher
// on the shared addresses, so that any number of deaths on a port add only one holder to it.
func (r *Registry) FinisherFor(dead *Tenant) *Tenant {
	for t := range r.ofUser(dead.UID) {
		if t.Finisher && !t.Addr.IsValid() && !dead.Addr.IsValid() {
			return t
		}
	}
	return nil
}

// MakeFinisher turns a dead tenant into a finisher, which keeps its TCP ports or its
// addresses under a new token. Past the bounds it reports false, and changes nothing.
func (r *Registry) MakeFinisher(dead *Tenant) bool {
	inAll, ofUser := 0, 0
	for t := range r.Tenants() {
		if t.Finisher {
			inAll++
		}
		if t.Finisher && t.UID == dead.UID {
			ofUser++
		}
	}
	if inAll >= MaxFinishers || ofUser >= MaxFinishersPerUser {
		return false
	}
	dead.Finisher, dead.Token, dead.PID, dead.Auto = true, rand.Text(), 0, false
	r.portmap.Retire(dead.Slot)
	for _, h := range slices.Clone(dead.Ports) {
		if h.Proto == wire.ProtoTCP {
			r.Unlisten(dead, h.Port)
		} else {
			r.Release(dead, h.Port)
		}
	}
	return true
}

// Merge evicts a dead tenant, and passes its TCP ports to a finisher without a moment in which nobody holds them.
func (r *Registry) Merge(dead, finisher *Tenant) {
	for _, h := range slices.Clone(dead.Ports) {
		if h.Proto != wire.ProtoTCP || finisher.holding(h.Port) != nil || len(finisher.Ports) == control.MaxPorts {
			continue
		}
		dead.Ports = slices.DeleteFunc(dead.Ports, func(other *Holding) bool { return other == h })
		finisher.Ports, h.tenant, h.Listening = append(finisher.Ports, h), finisher, false
		r.publish(h.Port)
	}
	for _, block := range dead.Blocks {
		finisher.Blocks, r.blocks[block] = append(finisher.Blocks, block), finisher
		r.publishBlock(block, portmap.Join(finisher.Slot))
	}
	finisher.Name, dead.Blocks = dead.Name, nil
	r.Evict(dead)
}

// TCPPorts returns the ports that the tenant may send TCP from.
func (t *Tenant) TCPPorts() (ports control.PortSet) {
	if t.Addr.IsValid() {
		return control.AllPorts()
	}
	for _, h := range t.Ports {
		if h.Proto == wire.ProtoTCP {
			ports.Add(h.Number, 1)
		}
	}
	for _, block := range t.Blocks {
		ports.Add(block, control.BlockSize)
	}
	return ports
}

// Trim frees those of a finisher's ports and blocks that its streams no longer use.
func (r *Registry) Trim(t *Tenant, inUse func(port uint16) bool) (changed bool) {
	defer r.keepFreePorts(t, inUse)
	before := len(t.Ports) + len(t.Blocks)
	for _, h := range slices.Clone(t.Ports) {
		if !inUse(h.Number) {
			r.Release(t, h.Port)
		}
	}
	for _, block := range slices.Clone(t.Blocks) {
		used := false
		for port := range uint16(control.BlockSize) {
			used = used || inUse(block+port)
		}
		if !used {
			r.Return(t, block)
		}
	}
	return len(t.Ports)+len(t.Blocks) != before || t.holdsFreePorts
}

// HoldFreePorts gives every free TCP port to a finisher whose ports are not yet known, so that its peers are not reset
// meanwhile. No program may ask for a port until the next [Registry.Trim].
func (r *Registry) HoldFreePorts(t *Tenant) {
	t.holdsFreePorts = true
	for port := range 1 << 16 {
		if r.portmap.Holders(wire.ProtoTCP, uint16(port)) == 0 {
			r.portmap.Set(wire.ProtoTCP, uint16(port), portmap.Join(t.Slot))
		}
	}
}

// keepFreePorts undoes HoldFreePorts, except that the finisher keeps the ports that are in use.
func (r *Registry) keepFreePorts(t *Tenant, inUse func(port uint16) bool) {
	if !t.holdsFreePorts {
		return
	}
	t.holdsFreePorts = false
	for number := range 1 << 16 {
		port := control.Port{Proto: wire.ProtoTCP, Number: uint16(number)}
		if r.portmap.Holders(port.Proto, port.Number) == portmap.Join(t.Slot) && (!inUse(port.Number) || r.claim(t, control.Claim{Port: port}) != nil) {
			r.portmap.Set(port.Proto, port.Number, 0)
		}
	}
}

// Displaces returns the finisher that would lose ports if t were to bind one now, and those ports.
func (r *Registry) Displaces(t *Tenant, port control.Port) (finisher *Tenant, lost control.PortSet) {
	finisher = r.conflictingFinisher(t, port)
	if finisher == nil || r.mayClaim(t, control.Claim{Port: port, Listening: true}, true) != nil {
		return nil, nil
	}
	if block := blockOf(port.Number); r.blocks[block] == finisher {
		lost.Add(block, control.BlockSize)
	} else {
		lost.Add(port.Number, 1)
	}
	return finisher, lost
}

// conflictingFinisher returns the finisher with which t cannot share a port, or nil. A port's frames pass from one
// holder to the next, so all its holders must be of one user.
func (r *Registry) conflictingFinisher(t *Tenant, port control.Port) *Tenant {
	if blockHolder := r.blocks[blockOf(port.Number)]; blockHolder != nil && blockHolder.Finisher {
		return blockHolder
	}
	holders := r.holdings[port]
	if len(holders) == 0 || t.holding(port) != nil {
		return nil
	}
	if last := holders[len(holders)-1].tenant; last.Finisher && (last.UID != t.UID || len(holders) == portmap.MaxHolders) {
		return last
	}
	return nil
}

// displace takes a port away from every finisher with which t cannot share it.
func (r *Registry) displace(t *Tenant, port control.Port) {
	for finisher := r.conflictingFinisher(t, port); finisher != nil; finisher = r.conflictingFinisher(t, port) {
		r.Return(finisher, blockOf(port.Number))
		r.Release(finisher, port)
	}
}
