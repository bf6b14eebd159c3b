package connmem

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// MaxStreams bounds the streams that are read from one Memory.
	MaxStreams = 1 << 21
	// streamCost is about what an adopted connection takes beside its queue.
	streamCost = 1 << 10
	// scanSize is how much of the records is read at a time.
	scanSize = 64 << 10
)

// A source is a file that another process wrote, and may still be writing.
type source struct {
	fd             int
	size, resident int64
}

func (s *source) holds(offset, length int64) bool {
	return s != nil && offset >= 0 && length <= s.size && offset <= s.size-length
}

// A reader is what the streams of one Memory share.
type reader struct {
	streams, blobs *source // the second may be nil
	users          atomic.Int64
	// stored is how many more bytes may be copied. It starts at the memory that the files occupy, which an honest writer's queues cannot exceed.
	stored int64
	// limit is the caller's bound, which also counts the streams themselves.
	limit int64
}

// Read returns the connections that are recorded in the descriptors of a [Memory], the
// shortest queue first. Each must be loaded or discarded. The descriptors stay the caller's.
//
// Nothing in them is trusted. The queues together are no larger than the memory that the
// files really hold, nor than limit bytes unless that is zero. A stream whose queue is past
// those bounds, or makes no sense, comes without it and with [Reset] set.
func Read(descriptors []int, limit int) ([]*Stream, error) {
	r, err := newReader(descriptors, cmp.Or(int64(limit), math.MaxInt64))
	if err != nil {
		return nil, fmt.Errorf("read the streams of an ended program: %w", err)
	}
	defer r.release()
	streams, err := r.scan()
	if err != nil {
		return nil, fmt.Errorf("read the streams of an ended program: %w", err)
	}
	byLength := func(a, b *Stream) int { return cmp.Compare(a.Len, b.Len) }
	slices.SortStableFunc(streams, byLength)
	for _, s := range streams {
		if !r.afford(s.cost()) {
			s.cut()
		}
	}
	r.shareBlobs(streams)
	slices.SortStableFunc(streams, byLength)
	r.users.Add(int64(len(streams)))
	return streams, nil
}

func newReader(descriptors []int, limit int64) (_ *reader, err error) {
	if len(descriptors) == 0 || len(descriptors) > MaxDescriptors {
		return nil, fmt.Errorf("there are %d descriptors, not 1 or %d", len(descriptors), MaxDescriptors)
	}
	r := &reader{limit: limit}
	r.users.Store(1)
	r.streams, err = openSource(descriptors[0])
	if err != nil {
		return nil, err
	}
	r.stored = r.streams.resident
	if len(descriptors) > 1 {
		r.blobs, err = openSource(descriptors[1])
		if err != nil {
			r.release()
			return nil, err
		}
		r.stored += r.blobs.resident
	}
	return r, nil
}

func (r *reader) release() {
	if r.users.Add(-1) > 0 {
		return
	}
	for _, s := range []*source{r.streams, r.blobs} {
		if s != nil {
			_ = closeDescriptor(s.fd) // nothing was written
		}
	}
}

func (r *reader) afford(bytes int64) bool {
	if bytes > min(r.stored, r.limit) {
		return false
	}
	r.stored, r.limit = r.stored-bytes, r.limit-bytes
	return true
}

func (r *reader) scan() (streams []*Stream, err error) {
	chunk := make([]byte, scanSize)
	if r.streams.read(chunk[:len(magic)], 0) != nil || string(chunk[:len(magic)]) != magic {
		return nil, errors.New("the memory has an unknown layout; use the same version of Duet for both")
	}
	var records []Record
	var clock time.Duration
	most, end := min(MaxStreams, r.limit/streamCost), recordArea(r.streams.size)
	for at := r.streams.skipHole(pageSize); at < end; at = r.streams.skipHole(at + scanSize) {
		part := chunk[:min(scanSize, end-at)]
		if err := r.streams.read(part, at); err != nil {
			return nil, err
		}
		for ; len(part) >= RecordSize; part = part[RecordSize:] {
			var record Record
			copy(bytesOf(&record), part)
			switch {
			case record.flags == isClock: // the loops of an engine have one clock, and some saw it later than others
				clock = max(clock, time.Duration(record.place))
			case record.flags&Live != 0 && int64(len(records)) < most:
				records = append(records, record)
			}
		}
	}
	r.limit -= int64(len(records)) * streamCost
	for i := range records {
		streams = append(streams, r.newStream(&records[i], clock))
	}
	return streams, nil
}

func (r *reader) newStream(record *Record, clock time.Duration) *Stream {
	s := &Stream{
		reader: r, Flags: record.flags &^ isClock, Received: record.received,
		Stamp: uint32(clock.Milliseconds()) + record.stampOffset,
		Ends: Ends{
			Local:  netip.AddrPortFrom(netip.AddrFrom16(record.local).Unmap(), record.localPort),
			Remote: netip.AddrPortFrom(netip.AddrFrom16(record.remote).Unmap(), record.remotePort),
			MSS:    record.options >> scaleBits * mssUnit, Scale: uint8(record.options & NoScale),
		},
	}
	if s.Flags&Orphaned != 0 {
		s.Age = time.Duration(uint8((clock+1<<ageShift/2)>>ageShift)-record.orphanedAt) << ageShift
	}
	if !r.describeQueue(s, record.queue) {
		s.cut()
	}
	return s
}

// describeQueue reports whether the queue makes sense.
func (r *reader) describeQueue(s *Stream, q queue) bool {
	s.Start = q.start
	var refs []tableRef
	if q.place.isTable() {
		var t table
		if r.streams.read(bytesOf(&t), q.place.tableOffset()) != nil || t.count > MaxBlobRefs || t.place.isTable() {
			return false
		}
		q, refs, s.Start = t.queue, t.refs[:t.count], t.start
	}
	length := int64(q.end - q.start)
	own, beforeRefs := length, int64(0)
	for _, l := range refs {
		if l.length == 0 || !r.blobs.holds(int64(l.offset), int64(l.length)) {
			return false
		}
		own, beforeRefs = own-int64(l.length), beforeRefs+int64(l.after)
	}
	if length > MaxRing || own < beforeRefs || length > 0 && s.Flags&FinAcked != 0 {
		return false
	}
	if own > 0 {
		offset, size, base := q.place.ring()
		if size < max(own, MinRing) || size > MaxRing || !r.streams.holds(offset, size) {
			return false
		}
		s.ringOffset, s.ringSize, s.head = offset, int(size), int(q.start-base)&int(size-1)
	}
	s.Len, s.OwnLen = int(length), int(own)
	for _, l := range refs {
		s.refs = append(s.refs, recordedRef{after: int(l.after), offset: int64(l.offset), length: int(l.length)})
	}
	return true
}
