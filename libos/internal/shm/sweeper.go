package shm

import (
	"slices"
	"sync"
	"time"
)

const (
	// sweepInterval is how long a ring stays open unused. So it bounds, twice over, how late an end
	// that is not polling learns of its peer's death, and how long a poller with other work watches a quiet ring.
	sweepInterval = 5 * time.Millisecond
	// A ring that has used more than keptBytes gives its pages back after so many quiet sweeps.
	keptBytes  = 16 << 10
	trimSweeps = 100
	// trimRetry is how soon the sweeper returns to such a ring that still held bytes.
	trimRetry = 2 * time.Second
)

// A sweeper visits the streams that have used a ring lately, so that reads and writes need no clock.
type sweeper struct {
	mu      sync.Mutex
	streams []*Stream
	running bool
}

var theSweeper sweeper

// A sweepState is what the last sweep saw of a stream.
type sweepState struct {
	reads    uint64
	wasOpen  bool
	progress [2]uint32
	unread   bool
	retry    *time.Timer
	quiet    int // sweeps since the peer last read
}

// add needs the receiver's lock or the sender's.
func (w *sweeper) add(s *Stream) {
	if s.swept.Load() || s.swept.Swap(true) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.streams = append(w.streams, s)
	if !w.running {
		w.running = true
		go w.run()
	}
}

func (w *sweeper) run() {
	var streams []*Stream
	for {
		w.mu.Lock()
		streams, w.streams = append(streams, w.streams...), nil
		w.running = len(streams) > 0
		w.mu.Unlock()
		if len(streams) == 0 {
			return
		}
		time.Sleep(sweepInterval)
		streams = slices.DeleteFunc(streams, func(s *Stream) bool { return !s.sweep() })
	}
}

// sweep reports whether the stream needs another visit.
func (s *Stream) sweep() (again bool) {
	s.lock()
	m := s.shared.Load()
	if m == nil {
		s.unlock()
		return false
	}
	reading := m.sweepIncoming(&s.in)
	writing, draining := m.sweepOutgoing()
	// A writer watches only the reader's position, so it would not notice a seal.
	waitsInVain := s.out.full && !draining
	again = reading || writing
	s.swept.Store(again)
	if !again && m.writer.Touched() > keptBytes {
		s.sweepLater(&m.sweep)
	}
	s.unlock()
	s.interrupt(false, waitsInVain)
	return again
}

func (s *Stream) sweepLater(state *sweepState) {
	if state.retry != nil {
		state.retry.Reset(trimRetry)
		return
	}
	state.retry = time.AfterFunc(trimRetry, func() {
		s.out.mu.Lock()
		defer s.out.mu.Unlock()
		theSweeper.add(s)
	})
}

// sweepIncoming seals a ring that has not been read since the last sweep. That also ends the reader's watch.
func (m *sharedMemory) sweepIncoming(in *receiver) (open bool) {
	last := &m.sweep
	open = in.onRing && (!last.wasOpen || in.opener.reads != last.reads || !m.reader.Seal())
	last.wasOpen, last.reads = open, in.opener.reads
	return open
}

// sweepOutgoing seals a ring whose reader has stalled, and may be dead, and frees the pages of one that has long been quiet.
// A ring is draining while it is open and holds bytes.
func (m *sharedMemory) sweepOutgoing() (again, draining bool) {
	last, w := &m.sweep, m.writer
	progress, unread := w.Progress(), w.Unread() > 0 && w.IsOpen()
	last.quiet++
	if progress != last.progress {
		last.quiet = 0
	} else if unread && last.unread {
		w.Seal()
		unread = false
	}
	last.progress, last.unread = progress, unread
	large := w.Touched() > keptBytes
	if large && last.quiet >= trimSweeps {
		w.Trim(freePages)
	}
	return unread || large && last.quiet < trimSweeps, unread
}
