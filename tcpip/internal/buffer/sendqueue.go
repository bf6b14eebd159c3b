//go:build ignore

package buffer

import (
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
)

const (
	// minLoan is the shortest piece of a blob that is cheaper to keep than to copy.
	minLoan = 2 << 10
	// maxLoans bounds the pieces of blobs in one queue. More are copied.
	maxLoans = connmem.MaxLoans
	// maxSpareLoans bounds the empty lists that a stack keeps.
	maxSpareLoans = 1 << 10
)

// A sendQueue is the bytes from the oldest that is not acknowledged to the last
// that was written: the stack's own copies, with pieces of blobs between them.
type sendQueue struct {
	own    buffer
	loans  *loanList // nil while there are none
	length int
}

type loanList struct {
	items [maxLoans]connmem.Loan
	count int
	own   int // own bytes before the last loan

	table      []byte // where they are recorded, if they are
	secondHalf bool   // of the table is in force
}

func (q *sendQueue) borrowed() []connmem.Loan {
	if q.loans == nil {
		return nil
	}
	return q.loans.items[:q.loans.count]
}

// extend returns the memory for n more bytes, n > 0.
func (q *sendQueue) extend(p *pool, n int) (first, second []byte) {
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

// borrow appends bytes that never change, unless they had better be copied.
func (q *sendQueue) borrow(p *pool, b connmem.Blob) bool {
	l, data := q.loans, b.Bytes
	switch {
	case l != nil && l.own == q.own.length && continues(l.items[l.count-1].Bytes, data):
		last := &l.items[l.count-1]
		last.Bytes = last.Bytes[:len(last.Bytes)+len(data)]
	case len(data) < minLoan || l != nil && l.count == maxLoans:
		return false
	default:
		if l == nil {
			l = p.getLoans()
		}
		l.items[l.count] = connmem.Loan{After: q.own.length - l.own, Blob: b}
		q.loans, l.count, l.own = l, l.count+1, q.own.length
	}
	q.length += len(data)
	return true
}

// continues reports whether b starts where a ends, in the same blob.
func continues(a, b []byte) bool { return cap(a)-len(a) >= len(b) && &a[:len(a)+1][len(a)] == &b[0] }

// read fills dst from offset on.
func (q *sendQueue) read(dst []byte, offset int) {
	own := 0
	for _, l := range q.borrowed() {
		if n := min(l.After-offset, len(dst)); n > 0 {
			q.own.read(dst[:n], own+offset)
			dst, offset = dst[n:], offset+n
		}
		if len(dst) == 0 {
			return
		}
		if own, offset = own+l.After, offset-l.After; offset < len(l.Bytes) {
			n := copy(dst, l.Bytes[offset:])
			dst, offset = dst[n:], offset+n
		}
		if offset -= len(l.Bytes); len(dst) == 0 {
			return
		}
	}
	q.own.read(dst, own+offset)
}

// readSum is read, and adds the bytes to a checksum.
func (q *sendQueue) readSum(dst []byte, offset int, sum uint16) uint16 {
	var piece []byte
	if q.loans == nil {
		piece, _ = q.own.span(offset, len(dst))
	} else {
		piece = q.borrowedTail(offset, len(dst)).Bytes
	}
	if len(piece) == len(dst) {
		return wire.CopySum(dst, piece, sum)
	}
	q.read(dst, offset)
	return wire.Sum(dst, sum)
}

// borrowedTail returns as much of the end of n bytes at offset as lies in one blob.
func (q *sendQueue) borrowedTail(offset, n int) connmem.Blob {
	end := offset + n
	for _, l := range q.borrowed() {
		if end -= l.After; end <= 0 {
			break
		}
		if end <= len(l.Bytes) {
			return connmem.Blob{Bytes: l.Bytes[max(end-n, 0):end], Hold: l.Hold}
		}
		end -= len(l.Bytes)
	}
	return connmem.Blob{}
}

// discard drops the first n bytes.
func (q *sendQueue) discard(p *pool, n int) {
	q.length -= n
	own := 0
	for l := q.loans; l != nil && n > 0; l = q.loans {
		first := &l.items[0]
		before := min(n, first.After)
		within := min(n-before, len(first.Bytes))
		first.After, first.Bytes, l.own = first.After-before, first.Bytes[within:], l.own-before
		own, n = own+before, n-before-within
		if len(first.Bytes) > 0 {
			break
		}
		l.count = copy(l.items[:], l.items[1:l.count])
		l.items[l.count] = (connmem.Loan{})
		if l.count == 0 {
			q.returnLoans(p)
		}
	}
	q.own.discard(p, own+n)
}

func (q *sendQueue) release(p *pool) {
	if q.loans != nil {
		q.returnLoans(p)
	}
	q.own.release(p)
	q.length = 0
}

func (q *sendQueue) returnLoans(p *pool) {
	if q.loans.table != nil {
		p.put(q.loans.table)
	}
	*q.loans = (loanList{})
	if len(p.spareLoans) < maxSpareLoans {
		p.spareLoans = append(p.spareLoans, q.loans)
	}
	q.loans = nil
}

func (p *pool) getLoans() *loanList {
	last := len(p.spareLoans) - 1
	if last < 0 {
		return new(loanList)
	}
	l := p.spareLoans[last]
	p.spareLoans = p.spareLoans[:last]
	return l
}
