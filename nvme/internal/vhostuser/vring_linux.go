package vhostuser

import (
	"fmt"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nvme/internal/block"
)

const (
	// ringSize is the most that QEMU and SPDK take. The protocol has no way to ask.
	ringSize = 1024
	// Each slot has its own descriptors: header, data and status.
	slotDescriptors = 3
	maxSlots        = ringSize / slotDescriptors
)

// The layout of one virtqueue's memory.
const (
	descriptorsAt = 0
	availableAt   = 16 << 10
	usedAt        = 20 << 10
	controlsAt    = 32 << 10
	buffersAt     = 64 << 10

	descriptorLen = 16
	usedEntryLen  = 8
	ringHeaderLen = 4 // flags and index, which make one atomic word

	// A slot's control area is a cache line: header, segment to erase, status.
	controlLen       = 64
	requestHeaderLen = 16
	segmentAt        = 16
	segmentLen       = 16
	statusAt         = 32
)

const (
	descriptorNext  = 1
	descriptorWrite = 2
	noInterrupt     = 1 // in the available ring's flags
	noNotify        = 1 // in the used ring's flags
)

// Request types and statuses (§5.2.6).
const (
	typeIn          = 0
	typeOut         = 1
	typeFlush       = 4
	typeGetID       = 8
	typeDiscard     = 11
	typeWriteZeroes = 13

	statusOK          = 0
	statusUnsupported = 2
	statusUnset       = 0xff

	serialLen = 20
)

// opIdentify reads the serial number into Data, which may be empty.
const opIdentify block.Op = 0xff

func vringLen(slots int) int { return buffersAt + slots*maxTransfer }

// A vring is the driver's end of a split virtqueue, for one connection. The
// back end can rewrite any of its memory, so what the driver must know is kept
// here. Offsets into the memory are all the driver's own, so no access fails.
type vring struct {
	memory  fetchcache.Memory
	address uint64 // of memory, for the back end
	cache   *fetchcache.Cache

	offered         []bool // by slot
	available, used uint16
	flags           uint16
}

func newVring(memory fetchcache.Memory, address uint64, slots int) *vring {
	return &vring{
		memory: memory, address: address, cache: fetchcache.New(fetchcache.Options{}),
		offered: make([]bool, slots), flags: noInterrupt,
	}
}

// offer writes c to slot. The back end sees it after publish.
func (v *vring) offer(slot int, c *block.Command) {
	controlAt, dataAt, dataLen := controlsAt+slot*controlLen, buffersAt+slot*maxTransfer, len(c.Data)
	var (
		control      [statusAt + 1]byte
		kind         uint32
		direction    uint16
		sector, head = uint64(c.Offset / sectorSize), slot * slotDescriptors
	)
	switch c.Op {
	case block.Read:
		kind, direction = typeIn, descriptorWrite
	case block.Write:
		kind = typeOut
		_ = v.cache.Write(v.memory, dataAt, c.Data)
	case block.Flush:
		kind, sector, dataLen = typeFlush, 0, 0
	case opIdentify:
		kind, direction, sector, dataLen = typeGetID, descriptorWrite, 0, serialLen
	default:
		kind = typeDiscard
		if c.Op == block.WriteZeroes {
			kind = typeWriteZeroes
		}
		le.PutUint64(control[segmentAt:], sector)
		le.PutUint32(control[segmentAt+8:], uint32(c.Length/sectorSize))
		sector, dataAt, dataLen = 0, controlAt+segmentAt, segmentLen
	}
	le.PutUint32(control[:], kind)
	le.PutUint64(control[8:], sector)
	control[statusAt] = statusUnset
	_ = v.cache.Write(v.memory, controlAt, control[:])

	// SPDK insists that header and status have a descriptor each.
	afterHeader := head + 1
	if dataLen == 0 {
		afterHeader++
	}
	var chain [slotDescriptors * descriptorLen]byte
	v.describe(chain[:], controlAt, requestHeaderLen, descriptorNext, afterHeader)
	v.describe(chain[descriptorLen:], dataAt, dataLen, descriptorNext|direction, head+2)
	v.describe(chain[2*descriptorLen:], controlAt+statusAt, 1, descriptorWrite, 0)
	_ = v.cache.Write(v.memory, descriptorsAt+head*descriptorLen, chain[:])

	var entry [2]byte
	le.PutUint16(entry[:], uint16(head))
	_ = v.cache.Write(v.memory, availableAt+ringHeaderLen+int(v.available%ringSize)*len(entry), entry[:])
	v.available++
	v.offered[slot] = true
}

func (v *vring) describe(b []byte, at, length int, flags uint16, next int) {
	le.PutUint64(b, v.address+uint64(at))
	le.PutUint32(b[8:], uint32(length))
	le.PutUint16(b[12:], flags)
	le.PutUint16(b[14:], uint16(next))
}

// publish shows the offers, and reports whether the back end wants a kick.
func (v *vring) publish() (kick bool) {
	v.storeHeader()
	word, _ := v.cache.LoadUint32(v.memory, usedAt)
	v.cache.End()
	return word&noNotify == 0
}

func (v *vring) wantInterrupts(want bool) {
	v.flags = noInterrupt
	if want {
		v.flags = 0
	}
	v.storeHeader()
}

func (v *vring) storeHeader() {
	_ = v.cache.StoreUint32(v.memory, availableAt, uint32(v.flags)|uint32(v.available)<<16)
}

// next returns a slot that the back end has ended, and its status, or -1.
// After an error the ring is of no more use.
func (v *vring) next() (slot int, status byte, err error) {
	defer v.cache.End()
	word, _ := v.cache.LoadUint32(v.memory, usedAt)
	ended := uint16(word>>16) - v.used
	if ended == 0 {
		return -1, 0, nil
	}
	if open := v.available - v.used; ended > open {
		return -1, 0, fmt.Errorf("%w: it ended %d of %d commands", errProtocol, ended, open)
	}
	// The entry's length is left unread: back ends disagree on what it counts.
	head, _ := v.cache.LoadUint32(v.memory, usedAt+ringHeaderLen+int(v.used%ringSize)*usedEntryLen)
	slot = int(head / slotDescriptors)
	if head%slotDescriptors != 0 || slot >= len(v.offered) || !v.offered[slot] {
		return -1, 0, fmt.Errorf("%w: it ended descriptor %d, which starts no open command", errProtocol, head)
	}
	v.offered[slot] = false
	v.used++
	word, _ = v.cache.LoadUint32(v.memory, controlsAt+slot*controlLen+statusAt)
	return slot, byte(word), nil
}

// outcome is the error of c, which ended in slot. It delivers the data of a read.
func (v *vring) outcome(slot int, status byte, c *block.Command) error {
	switch {
	case status == statusUnsupported && c.Op == opIdentify:
		clear(c.Data)
	case status == statusUnsupported:
		return block.StatusInvalidOpcode
	case status == statusUnset:
		return block.StatusInternal
	case status != statusOK:
		return block.MediaError(c.Op) // virtio has no other, not even for a full disk
	case c.Op == block.Read || c.Op == opIdentify:
		_ = v.cache.FetchZeroCopy(c.Data, v.memory, buffersAt+slot*maxTransfer)
		v.cache.End()
	}
	return nil
}
