package cow

import (
	"io"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/ext4/internal/layout"
)

// A Device is what snapshots are taken of.
type Device interface {
	io.ReaderAt
	Size() int64
}

// A Tracker is told of each write to a device, and keeps its snapshots whole.
type Tracker struct {
	device    Device
	blockSize int

	// starting lets one snapshot at a time wait for the writes that began before it.
	starting sync.Mutex

	mu sync.Mutex
	// writes are those in progress that began after the latest snapshot did.
	writes *sync.WaitGroup
	// sessions is replaced and never changed, so a write can use it without the lock.
	sessions []*session
}

// NewTracker returns a Tracker for a device that is written in whole blocks of this size.
func NewTracker(device Device, blockSize int) *Tracker {
	return &Tracker{device: device, blockSize: blockSize, writes: new(sync.WaitGroup)}
}

// BeginWrite saves what snapshots still need of blocks that are about to be
// written. Call Done on the result when the write has ended. If the blocks cannot
// be saved in good time, the snapshot fails and the write goes ahead.
func (t *Tracker) BeginWrite(r layout.Run) *sync.WaitGroup {
	t.mu.Lock()
	writes, sessions := t.writes, t.sessions
	writes.Add(1)
	t.mu.Unlock()
	if len(sessions) > 0 {
		patience := maxPause
		for _, s := range sessions {
			s.save(r, &patience)
		}
	}
	return writes
}

// maxPause is how long one write waits for clients that are slow to take saved blocks.
const maxPause = 50 * time.Millisecond

// Active reports that there is a snapshot.
func (t *Tracker) Active() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.sessions) > 0
}

// start fixes the instant of a snapshot, and returns once the device has all writes that belong to it.
func (t *Tracker) start(s *session) {
	t.starting.Lock()
	defer t.starting.Unlock()
	t.mu.Lock()
	earlier := t.writes
	t.writes, t.sessions = new(sync.WaitGroup), append(slices.Clip(t.sessions), s)
	t.mu.Unlock()
	earlier.Wait()
}

func (t *Tracker) stop(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sessions = slices.DeleteFunc(slices.Clone(t.sessions), func(other *session) bool { return other == s })
}
