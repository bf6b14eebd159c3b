package protocol

import (
	"bytes"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/examples/kv/internal/store"
)

const (
	// MaxCopied is the size of a batch's replies from which large values are shared and not copied.
	MaxCopied = 4 << 20
	// MinShared is the smallest value that is worth sharing. Hot paths append a smaller one to Out themselves.
	MinShared = 4 << 10
)

// A SharedValue is a value as it was when a command read it. It never changes,
// and all unsent replies that show that version of the value refer to it.
type SharedValue struct {
	Bytes      []byte
	version    uint64
	references int
}

// SharedValues finds the SharedValue for a version of an item. The zero value is ready, for any goroutine.
type SharedValues struct {
	mu        sync.Mutex
	byVersion map[uint64]*SharedValue
	size      atomic.Int64
}

// Size returns the bytes of the values that replies still refer to.
func (s *SharedValues) Size() int64 { return s.size.Load() }

func (s *SharedValues) acquire(e *store.Entry) *SharedValue {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.byVersion[e.Version()]
	if v == nil {
		if s.byVersion == nil {
			s.byVersion = map[uint64]*SharedValue{}
		}
		v = &SharedValue{Bytes: bytes.Clone(e.Value()), version: e.Version()}
		s.byVersion[v.version] = v
		s.size.Add(int64(len(v.Bytes)))
	}
	v.references++
	return v
}

// Release gives up the references that splices hold.
func (s *SharedValues) Release(splices []Splice) {
	if len(splices) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, splice := range splices {
		v := splice.Value
		v.references--
		if v.references == 0 {
			delete(s.byVersion, v.version)
			s.size.Add(-int64(len(v.Bytes)))
		}
	}
}

// A Splice puts a shared value into a batch's replies, before the byte at offset At.
type Splice struct {
	At    int
	Value *SharedValue
}

// AppendValue adds an entry's value to the reply, which must have a byte before it.
func (w *Worker) AppendValue(e *store.Entry) {
	if value := e.Value(); len(value) < MinShared || len(w.Out)+len(value) <= MaxCopied {
		w.Out = append(w.Out, value...)
		return
	}
	w.splice(e)
}

func (w *Worker) splice(e *store.Entry) {
	w.splices = append(w.splices, Splice{len(w.Out), w.Shared.acquire(e)})
	w.spliced += len(e.Value())
}

// Size returns the length of the batch's replies, with the shared values.
func (w *Worker) Size() int { return len(w.Out) + w.spliced }

// Truncate takes back all that was added since Out had this length.
func (w *Worker) Truncate(length int) {
	kept := len(w.splices)
	for ; kept > 0 && w.splices[kept-1].At > length; kept-- {
		w.spliced -= len(w.splices[kept-1].Value.Bytes)
	}
	w.Shared.Release(w.splices[kept:])
	clear(w.splices[kept:])
	w.Out, w.splices = w.Out[:length], w.splices[:kept]
}

// TakeSplices hands the batch's splices to the caller, who must release them.
func (w *Worker) TakeSplices() []Splice {
	splices := w.splices
	w.splices, w.spliced = nil, 0
	return splices
}
