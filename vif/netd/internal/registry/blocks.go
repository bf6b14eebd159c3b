package registry

import (
	"math/rand/v2"
	"slices"
	"syscall"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// Blocks are leased from Linux's default ephemeral range, rounded down to whole blocks.
const (
	firstEphemeral = 32768
	blockCount     = (61000 - firstEphemeral) / control.BlockSize
)

func blockOf(port uint16) uint16 { return port &^ (control.BlockSize - 1) }

func isEphemeral(port uint16) bool {
	return port >= firstEphemeral && port < firstEphemeral+blockCount*control.BlockSize
}

// Lease gives a tenant a free block, chosen at random (RFC 6056).
func (r *Registry) Lease(t *Tenant) (uint16, *control.Error) {
	if err := r.mayLeaseAnother(t); err != nil {
		return 0, err
	}
	for _, i := range rand.Perm(blockCount) {
		if block := uint16(firstEphemeral + i*control.BlockSize); r.blockIsFree(block) {
			if err := r.leaseBlock(t, block); err == nil {
				return block, nil
			} else if err.Errno != syscall.EADDRINUSE { // With EADDRINUSE a kernel socket has one of the ports, so another block is tried.
				return 0, err
			}
		}
	}
	return 0, control.Refuse(syscall.EADDRNOTAVAIL, "every ephemeral port of the shared address is leased; close connections, or use a dedicated address")
}

// regainBlock gives a tenant a block that it had from an earlier keeper, and reports whether it could.
func (r *Registry) regainBlock(t *Tenant, block uint16) bool {
	return r.mayKeepAnother(t) && r.leaseBlock(t, block) == nil
}

func (r *Registry) blockIsFree(block uint16) bool {
	if block != blockOf(block) || !isEphemeral(block) {
		return false
	}
	for port := block; port < block+control.BlockSize; port++ {
		if r.portmap.Holders(wire.ProtoTCP, port)|r.portmap.Holders(wire.ProtoUDP, port) != 0 {
			return false
		}
	}
	return true
}

func (r *Registry) leaseBlock(t *Tenant, block uint16) *control.Error {
	if t.Addr.IsValid() || !r.blockIsFree(block) {
		return control.Refuse(syscall.EINVAL, "the block of ports from %d is not free", block)
	}
	if err := r.takeFromHost(rangesOf(block)...); err != nil {
		return err
	}
	t.Blocks, r.blocks[block] = append(t.Blocks, block), t
	r.publishBlock(block, portmap.Join(t.Slot))
	return nil
}

// Return frees a block that the tenant has.
func (r *Registry) Return(t *Tenant, block uint16) {
	if r.blocks[block] == t {
		delete(r.blocks, block)
		t.Blocks = slices.DeleteFunc(t.Blocks, func(b uint16) bool { return b == block })
		r.publishBlock(block, 0)
		r.returnToHost(rangesOf(block)...)
	}
}

func (r *Registry) publishBlock(block uint16, holders portmap.Holders) {
	for port := block; port < block+control.BlockSize; port++ {
		r.portmap.Set(wire.ProtoTCP, port, holders)
		r.portmap.Set(wire.ProtoUDP, port, holders)
	}
}
