package slab

import "math/rand/v2"

// A new value starts on probation. If it is read a second time before it is the oldest there, it
// moves to the protected queue, where each read earns it another round. Otherwise it is evicted, and leaves
// a ghost, by which it enters the protected queue directly if it comes back soon.

// probationShare is the part of the values, one in so many, that probation may keep at the cost of the protected queue.
const probationShare = 10

type queueID uint32

const (
	vacant queueID = iota
	probation
	protected
	queueCount
)

type queue struct {
	oldest, newest slot
	len            uint32
}

// links are a slot's place in its queue.
type links struct {
	older, newer slot
	queue        queueID
}

// A usage packs what readers record: the number of reads, where the last one ended, and the value's mark.
type usage uint32

const (
	maxReads  = 3
	endShift  = 2
	markShift = 16
)

func newUsage(readTo int, mark uint8) usage {
	return usage(min(readTo, 1)) | usage(readTo)<<endShift | usage(mark)<<markShift
}

func (u usage) reads() usage { return u & maxReads }
func (u usage) end() int     { return int(uint16(u) >> endShift) }
func (u usage) mark() uint8  { return uint8(u >> markShift) }

// countRead takes the mark. It writes nothing to a value that is read often, so its readers share the cache line.
// A read that goes on where the last one ended is part of that one, or a scan in small steps would look popular.
func (h *header) countRead(from, to int) (mark uint8) {
	u := usage(h.usage.Load())
	reads := u.reads()
	switch {
	case reads == maxReads:
		return 0
	case from == 0 || from != u.end():
		reads++
	}
	if !h.usage.CompareAndSwap(uint32(u), uint32(reads|usage(to)<<endShift)) {
		return 0
	}
	return u.mark()
}

func (s *shard) count() uint32 { return s.queues[probation].len + s.queues[protected].len }

// evict removes one value.
func (s *shard) evict() {
	for {
		onProbation := s.queues[probation].len*probationShare >= s.count()
		i := s.queues[protected].oldest
		if onProbation {
			i = s.queues[probation].oldest
		}
		h := &s.headers[i]
		reads := usage(h.usage.Load()).reads()
		if onProbation && reads < 2 {
			s.leaveGhost(h.key())
			reads = 0
		}
		if reads == 0 {
			s.remove(i)
			return
		}
		h.usage.Store(uint32(reads - 1))
		s.dequeue(i)
		s.enqueue(i, protected)
	}
}

func (s *shard) ghost(k Key) (place *uint16, fingerprint uint16) {
	hash := fold(s.hash.of(k), odd)
	return &s.ghosts[uint32(hash)%s.limit], uint16(hash>>32) | 1
}

// leaveGhost replaces another only by chance, or two keys that take turns at one place would keep each other out for ever.
func (s *shard) leaveGhost(k Key) {
	if ghost, fingerprint := s.ghost(k); *ghost == 0 || rand.IntN(2) == 0 {
		*ghost = fingerprint
	}
}

func (s *shard) queueForNew(k Key) queueID {
	if ghost, fingerprint := s.ghost(k); *ghost == fingerprint {
		*ghost = 0
		return protected
	}
	return probation
}

func (s *shard) enqueue(i slot, id queueID) {
	s.links[i] = links{older: s.queues[id].newest, queue: id}
	s.join(s.links[i], i, i)
	s.queues[id].len++
}

func (s *shard) dequeue(i slot) {
	l := s.links[i]
	s.join(l, l.newer, l.older)
	s.queues[l.queue].len--
}

// replace gives one slot another's place in its queue. It leaves the queue of vacant slots broken.
func (s *shard) replace(old, i slot) {
	s.links[i] = s.links[old]
	s.join(s.links[i], i, i)
}

// join points the older neighbour in l at newer, and the newer one at older.
func (s *shard) join(l links, newer, older slot) {
	q := &s.queues[l.queue]
	if l.older == 0 {
		q.oldest = newer
	} else {
		s.links[l.older].newer = newer
	}
	if l.newer == 0 {
		q.newest = older
	} else {
		s.links[l.newer].older = older
	}
}
