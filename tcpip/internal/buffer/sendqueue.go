package buffer

import (
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
)

const (
	// MinBlobRef is the shortest piece of a blob that is cheaper to refer to than to copy.
	MinBlobRef = 2 << 10
	// maxSpareLists bounds the empty blobLists that a pool keeps.
	maxSpareLists = 1 << 10
)

// A SendQueue is the bytes from the oldest that is not acknowledged to the last that was written.
// They are the stack's own copies, with references to pieces of blobs between them.
type SendQueue struct {
	own    Ring
	blobs  *blobList // nil while there are none
	length int
}

type blobList struct {
	refs  [connmem.MaxBlobRefs]connmem.BlobRef // further pieces are copied
	count int
	own   int // own bytes before the last reference

	table      []byte // where the references are recorded for a finisher, if they are
	secondHalf bool   // which half of the table is in force
}

// FixedQueue returns a queue of data, whose length is a power of two. It belongs to no pool, and may only be read.
func FixedQueue(data []byte) *SendQueue {
	return &SendQueue{own: Ring{ring: data, length: len(data), extent: int32(len(data))}, length: len(data)}
}

// Len returns the number of bytes.
func (q *SendQueue) Len() int { return q.length }

// HasBlobs reports whether any of the bytes are in blobs.
func (q *SendQueue) HasBlobs() bool { return q.blobs != nil }

// BlobRefs returns the pieces of blobs, in order. The caller must not change them.
func (q *SendQueue) BlobRefs() []connmem.BlobRef {
	if q.blobs == nil {
		return nil
	}
	return q.blobs.refs[:q.blobs.count]
}

// Memory returns the ring that holds the queue's own bytes, and the index of the first of them.
func (q *SendQueue) Memory() (ring []byte, head int) { return q.own.ring, int(q.own.head) }

// NextTable returns the buffer in which to record the queue's blobs, and the half
// of it that is not in force. It is fresh on the first call since the queue had no blobs.
func (q *SendQueue) NextTable(p *Pool) (table []byte, secondHalf, fresh bool) {
	l := q.blobs
	fresh = l.table == nil
	if fresh {
		l.table = p.getShared(connmem.TableSize)
	}
	l.secondHalf = !l.secondHalf
	return l.table, l.secondHalf, fresh
}

// Extend adds n bytes, n > 0, and returns their memory for the caller to fill.
func (q *SendQueue) Extend(p *Pool, n int) (first, second []byte) {
	if q.own.ring == nil {
		first = q.own.start(p.getShared(n), n)
	} else {
		if size := q.own.length + n; size > len(q.own.ring) {
			q.own.move(p, p.getShared(size))
		}
		first, second = q.own.reserve(p, q.own.length, n)
	}
	q.own.length += n
	q.length += n
	return first, second
}

// AppendBlob adds a reference to bytes that never change. It reports false if the caller should copy them instead.
func (q *SendQueue) AppendBlob(p *Pool, b connmem.Blob) bool {
	l, data := q.blobs, b.Bytes
	switch {
	case l != nil && l.own == q.own.length && continues(l.refs[l.count-1].Bytes, data):
		last := &l.refs[l.count-1]
		last.Bytes = last.Bytes[:len(last.Bytes)+len(data)]
	case len(data) < MinBlobRef || l != nil && l.count == len(l.refs):
		return false
	default:
		if l == nil {
			l = p.getList()
		}
		l.refs[l.count] = connmem.BlobRef{After: q.own.length - l.own, Blob: b}
		q.blobs, l.count, l.own = l, l.count+1, q.own.length
	}
	q.length += len(data)
	return true
}

// continues reports whether b starts where a ends, in the same blob.
func continues(a, b []byte) bool { return cap(a)-len(a) >= len(b) && &a[:len(a)+1][len(a)] == &b[0] }

// Load fills an empty queue from the record of another process. After an error the queue is still empty.
func (q *SendQueue) Load(p *Pool, stream *connmem.Stream) error {
	var own []byte
	if stream.OwnLen > 0 {
		own, _ = q.Extend(p, stream.OwnLen) // in one piece, since the ring is new
	}
	refs, err := stream.Load(own)
	if err != nil {
		q.Release(p)
		return err
	}
	if len(refs) > 0 {
		q.blobs = p.getList()
		q.blobs.count = copy(q.blobs.refs[:], refs)
	}
	for _, ref := range refs {
		q.blobs.own += ref.After
	}
	q.length = stream.Len
	return nil
}

// Read fills dst from offset on.
func (q *SendQueue) Read(dst []byte, offset int) {
	own := 0
	for _, ref := range q.BlobRefs() {
		if n := min(ref.After-offset, len(dst)); n > 0 {
			q.own.read(dst[:n], own+offset)
			dst, offset = dst[n:], offset+n
		}
		if len(dst) == 0 {
			return
		}
		if own, offset = own+ref.After, offset-ref.After; offset < len(ref.Bytes) {
			n := copy(dst, ref.Bytes[offset:])
			dst, offset = dst[n:], offset+n
		}
		if offset -= len(ref.Bytes); len(dst) == 0 {
			return
		}
	}
	q.own.read(dst, own+offset)
}

// ReadSum is Read, and adds the bytes to a checksum.
func (q *SendQueue) ReadSum(dst []byte, offset int, sum uint16) uint16 {
	var piece []byte
	if q.blobs == nil {
		piece, _ = q.own.span(offset, len(dst))
	} else {
		piece = q.BlobTail(offset, len(dst)).Bytes
	}
	if len(piece) == len(dst) {
		return wire.CopySum(dst, piece, sum)
	}
	q.Read(dst, offset)
	return wire.Sum(dst, sum)
}

// BlobTail returns as much of the end of n bytes at offset as lies in one blob.
func (q *SendQueue) BlobTail(offset, n int) connmem.Blob {
	end := offset + n
	for _, ref := range q.BlobRefs() {
		if end -= ref.After; end <= 0 {
			break
		}
		if end <= len(ref.Bytes) {
			return connmem.Blob{Bytes: ref.Bytes[max(end-n, 0):end], Hold: ref.Hold}
		}
		end -= len(ref.Bytes)
	}
	return connmem.Blob{}
}

// Tail returns as much of the end of n bytes at offset as lies in one piece, for a link to read from where it is. If
// that is the queue's own memory, no other queue gets it until [Pool.EndLoans]. This queue overwrites only bytes that
// the peer has acknowledged, and would therefore discard.
func (q *SendQueue) Tail(p *Pool, offset, n int) connmem.Blob {
	if q.blobs != nil || n < MinBlobRef {
		return q.BlobTail(offset, n)
	}
	p.lending = true
	first, second := q.own.span(offset, n)
	if second != nil {
		return connmem.Blob{Bytes: second}
	}
	return connmem.Blob{Bytes: first}
}

// Discard drops the first n bytes.
func (q *SendQueue) Discard(p *Pool, n int) {
	q.length -= n
	own := 0
	for l := q.blobs; l != nil && n > 0; l = q.blobs {
		first := &l.refs[0]
		before := min(n, first.After)
		within := min(n-before, len(first.Bytes))
		first.After, first.Bytes, l.own = first.After-before, first.Bytes[within:], l.own-before
		own, n = own+before, n-before-within
		if len(first.Bytes) > 0 {
			break
		}
		l.count = copy(l.refs[:], l.refs[1:l.count])
		l.refs[l.count] = connmem.BlobRef{}
		if l.count == 0 {
			q.releaseList(p)
		}
	}
	q.own.discard(p, own+n)
}

// Shrink is [Ring.Shrink] for the queue's own bytes, and reports whether they moved.
func (q *SendQueue) Shrink(p *Pool, share int) (moved bool) {
	moved = q.own.oversized(share)
	if moved {
		q.own.move(p, p.getShared(int(q.own.extent)))
	}
	return moved
}

// Release drops all the bytes.
func (q *SendQueue) Release(p *Pool) {
	if q.blobs != nil {
		q.releaseList(p)
	}
	q.own.Release(p)
	q.length = 0
}

func (q *SendQueue) releaseList(p *Pool) {
	if q.blobs.table != nil {
		p.put(q.blobs.table)
	}
	*q.blobs = blobList{}
	if len(p.spareLists) < maxSpareLists {
		p.spareLists = append(p.spareLists, q.blobs)
	}
	q.blobs = nil
}

func (p *Pool) getList() *blobList {
	last := len(p.spareLists) - 1
	if last < 0 {
		return new(blobList)
	}
	l := p.spareLists[last]
	p.spareLists = p.spareLists[:last]
	return l
}
