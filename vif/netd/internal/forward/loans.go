package forward

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// minLent is the least payload for which sparing the copy is worth a second piece in the system call.
const minLent = 2048

// loans are the payloads that the link has yet to read from programs' rings.
//
// netd copies and checks the headers of a super-frame, but never looks at its payload. So on a link that gathers, the
// kernel copies the payload straight from the ring, which is its one fetch, and computes the checksum over that copy.
// Until then the ring's space is not released, and its memory stays mapped.
type loans struct {
	gatherer driver.Gatherer // It is nil if payloads must be copied.
	lenders  []*Queue
}

func (l *loans) add(q *Queue) {
	if !q.lent {
		q.lent = true
		l.lenders = append(l.lenders, q)
	}
}

// end is called once the link has taken every frame that was staged.
func (l *loans) end() {
	for i, q := range l.lenders {
		q.lent, l.lenders[i] = false, nil
		if q.onReturn != nil {
			q.onReturn()
		}
	}
	l.lenders = l.lenders[:0]
}

// WhenUnused calls unmap as soon as the link no longer reads the rings of a queue that has been removed. Call it between turns.
func (q *Queue) WhenUnused(unmap func()) {
	if q.lent {
		q.onReturn = unmap
	} else {
		unmap()
	}
}

// stageLending stages the checked start of a super-frame, and lends the link the rest. It reports false, and has done
// nothing, if the frame must be copied whole. Otherwise it has ended the cache's call, and head is nil if the link is full.
func (f *Forwarder) stageLending(q *Queue, p *checked, offload nic.Offload) (head []byte, handled bool) {
	rest, _ := p.frame.Slice(len(p.header), p.frame.Len()-len(p.header))
	if f.loans.gatherer == nil || p.segmentSize == 0 || rest.Len() < minLent {
		return nil, false
	}
	tail, err := f.cache.EndAndLend(rest)
	if err != nil {
		return nil, false
	}
	if head = f.loans.gatherer.StageHead(len(p.header), tail, offload); head != nil {
		copy(head, p.header)
		f.loans.add(q)
	}
	return head, true
}
