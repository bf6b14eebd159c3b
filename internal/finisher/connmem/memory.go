package connmem

import (
	"cmp"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
)

// MaxDescriptors is the most that [Memory.Descriptors] returns.
const MaxDescriptors = 2

// A Memory holds the send queues and connection records of one engine. It has
// room for twice the machine's memory, or what the process's limits allow, and
// takes pages only as they are used.
type Memory struct {
	file             *file
	records, buffers *space
	full             sync.Once
	logger           *slog.Logger // nil means slog.Default()
}

// collectEvery is after how many Memories the collector is run. It unmaps those that
// have been closed, and does not know how much of the address space they take.
const collectEvery = 32

var made atomic.Uint32

// New returns an empty Memory.
func New() (*Memory, error) { return NewSized(defaultFileSize()) }

// NewSized is New for a file of at most size bytes, which is a power of two and at least 1 MiB.
func NewSized(size int) (*Memory, error) {
	if made.Add(1)%collectEvery == 0 {
		runtime.GC()
	}
	f, err := newFile("duet-streams", size)
	if err != nil {
		return nil, fmt.Errorf("make the memory that outlives the program: %w", err)
	}
	copy(f.bytes, magic)
	area := int(recordArea(int64(len(f.bytes))))
	m := &Memory{file: f, records: newSpace(f, pageSize, area), buffers: newSpace(f, area, len(f.bytes))}
	return m, nil
}

// Descriptors returns what [Read] takes: the Memory's own file and, unless it could not
// be made, the file of the process's blobs. They never change, and stay the Memory's.
func (m *Memory) Descriptors() []int {
	if blobs := sharedBlobs(); blobs != nil {
		return []int{m.file.fd, blobs.file.fd}
	}
	return []int{m.file.fd}
}

// Close closes the Memory's descriptor, and leaves its contents to other holders. The
// mapping goes when the collector finds that no arena is left, so a late user does no harm.
func (m *Memory) Close() error { return m.file.close() }

// SetLogger says where the warning goes if the Memory fills up. It must be called before
// the first [Memory.NewArena]. A nil logger means slog.Default(), and m may be nil.
func (m *Memory) SetLogger(logger *slog.Logger) {
	if m != nil {
		m.logger = logger
	}
}

func (m *Memory) warnFull() {
	m.full.Do(func() {
		cmp.Or(m.logger, slog.Default()).Warn("duet: the memory that outlives the program is full, so some connections would be cut off if it ended now; "+
			"raise its limits on file size and address space (ulimit -f, ulimit -v)", "bytes", len(m.file.bytes))
	})
}

// Resident returns the bytes of memory that the file holds.
func (m *Memory) Resident() int { return m.file.resident() }
