package capture

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// MaxBatch bounds the frames that wait for the reader, in bytes. The batch that it has in hand is as much again.
	MaxBatch = 4 << 20
	// MaxSnapLength is more than any frame, and tcpdump's default.
	MaxSnapLength = 256 << 10
)

// Options say what to record.
type Options struct {
	Filter
	// SnapLength is the most bytes to keep of a frame. Zero keeps all.
	SnapLength uint32 `json:"snap_length,omitzero"`
	// Count is the most frames to keep. Zero sets no limit.
	Count uint64 `json:"count,omitzero"`
}

// Flags describe a frame.
type Flags uint8

const (
	// Outgoing marks a frame that the stack sent.
	Outgoing Flags = 1 << iota
	// Offloaded marks a frame whose TCP or UDP checksum may have been left to a device.
	Offloaded
)

// A Recorder takes frames from any number of loops for one reader.
type Recorder struct {
	options Options
	ready   chan struct{}
	full    atomic.Bool // spares the loops the lock while the reader is behind
	dropped atomic.Uint64

	mu             sync.Mutex
	filling, taken []byte
	kept           uint64
	free           func() // nil once it is closed
}

// NewRecorder sets its memory aside at once, so that no loop has to. Close gives it back.
func NewRecorder(options Options) *Recorder {
	if options.SnapLength == 0 || options.SnapLength > MaxSnapLength {
		options.SnapLength = MaxSnapLength
	}
	memory, free := reserve(2 * MaxBatch)
	return &Recorder{options: options, ready: make(chan struct{}, 1), filling: memory[:0:MaxBatch], taken: memory[MaxBatch:MaxBatch], free: free}
}

// Close ends the recording, and the use of what Take returned.
func (r *Recorder) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.free != nil {
		r.free()
	}
	r.filling, r.taken, r.free = nil, nil, nil
}

// Record copies a frame that is head and then tail, or counts it as dropped. Its headers are in head.
func (r *Recorder) Record(head, tail []byte, flags Flags) {
	if !r.options.takes(head) {
		return
	}
	if r.full.Load() {
		r.dropped.Add(1)
		return
	}
	length := len(head) + len(tail)
	kept := min(length, int(r.options.SnapLength))
	head = head[:min(kept, len(head))]

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.complete():
		return
	case len(r.filling)+recordHeaderLen+kept > MaxBatch:
		r.full.Store(true)
		r.dropped.Add(1)
		return
	case len(r.filling) == 0:
		select {
		case r.ready <- struct{}{}:
		default:
		}
	}
	r.kept++
	r.filling = appendRecordHeader(r.filling, time.Now(), length, kept, flags)
	r.filling = append(append(r.filling, head...), tail[:kept-len(head)]...)
}

func (r *Recorder) complete() bool {
	return r.free == nil || r.options.Count != 0 && r.kept == r.options.Count
}

// Ready yields when there may be something to take.
func (r *Recorder) Ready() <-chan struct{} { return r.ready }

// Take returns what has been recorded, which is valid until the next Take or Close, and whether that completes the count.
func (r *Recorder) Take() (batch []byte, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.filling, r.taken = r.taken[:0], r.filling
	r.full.Store(false)
	return r.taken, r.complete()
}

// Dropped counts the frames that the filter took and there was no room for.
func (r *Recorder) Dropped() uint64 { return r.dropped.Load() }
