package connmem

import (
	"math/bits"
	"net/netip"
	"sync/atomic"
	"time"
)

// Ends is what a connection's handshake settles.
type Ends struct {
	Local, Remote netip.AddrPort
	// MSS and Scale are the peer's. The MSS is rounded down to a multiple of four.
	MSS   uint16
	Scale uint8
}

// Describe fills in a record whose queue is empty. It counts once its flags say [Live].
func (r *Record) Describe(ends Ends, start uint32) {
	r.local, r.remote = ends.Local.Addr().As16(), ends.Remote.Addr().As16()
	r.localPort, r.remotePort = ends.Local.Port(), ends.Remote.Port()
	r.options = min(ends.MSS, maxMSS)/mssUnit<<scaleBits | uint16(ends.Scale)
	r.Empty(start)
}

// SetFlags takes effect after all earlier changes, and before all later ones.
//
//go:noinline
func (r *Record) SetFlags(flags Flags) { r.flags = flags }

// SetReceived records the peer's next sequence number, not counting its FIN.
func (r *Record) SetReceived(next uint32) { r.received = next }

// SetStampOffset records what to add to the arena's time, in milliseconds, to pass every timestamp sent.
func (r *Record) SetStampOffset(offset uint32) { r.stampOffset = offset }

// SetOrphanedAt records the arena's time at which the connection was closed.
func (r *Record) SetOrphanedAt(at time.Duration) { r.orphanedAt = uint8(at >> ageShift) }

// SetStart drops the bytes before a sequence number from a queue without blob references.
// Their memory may be used again afterwards.
func (r *Record) SetStart(start uint32) { r.start = start }

// Empty leaves the queue without bytes. Unless it had none, the flags must say [Reset] first.
func (r *Record) Empty(at uint32) {
	r.start, r.end = at, at
	r.setPlace(0)
}

// setPlace takes effect after all earlier changes, and before all later ones.
//
//go:noinline
func (r *Record) setPlace(p place) { r.storePlace(p) }

func (r *Record) storePlace(p place) {
	if bits.UintSize == 64 {
		r.place = p
	} else {
		atomic.StoreUint64((*uint64)(&r.place), uint64(p)) // a plain store would take two instructions
	}
}
