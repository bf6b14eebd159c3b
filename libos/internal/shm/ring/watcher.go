package ring

import (
	"encoding/binary"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/system/prefetch"
)

// A Mark is the two words of the other end's as one end last saw them. That end has nothing to do until they change.
type Mark struct {
	control fetchcache.Memory
	at      int
	seen    [2]uint32

	// Only a reader's mark has these.
	lines *cacheLines
	head  cursor
}

// Prefetch starts to fetch a reader's words, so that the cache misses of several marks overlap.
func (m *Mark) Prefetch() {
	if m.lines != nil {
		prefetch.ToRead(m.lines.incomingState, 1)
	}
}

// A Watcher looks for changes on behalf of any number of rings.
type Watcher struct {
	cache *fetchcache.Cache
	words [8]byte
}

// NewWatcher returns a watcher.
func NewWatcher() *Watcher { return &Watcher{cache: newCache()} }

// Changed reports whether the words differ from the mark. Its memory must still be mapped.
func (w *Watcher) Changed(m *Mark) bool {
	words := w.fetch(m.control, m.at) // a torn read is a change too
	if words == m.seen {
		return false
	}
	if m.lines != nil {
		m.lines.prefetchMessage(m.head, cursor(words[0]&cursorMask))
		m.lines.prefetchAnswer(cursor(w.fetch(m.lines.outgoingControl, stateAt)[0] & cursorMask))
	}
	return true
}

func (w *Watcher) fetch(control fetchcache.Memory, at int) [2]uint32 {
	_ = w.cache.FetchZeroCopy(w.words[:], control, at)
	w.cache.End()
	return [2]uint32{binary.NativeEndian.Uint32(w.words[:]), binary.NativeEndian.Uint32(w.words[4:])}
}
