package nfs

import (
	"errors"
	"log/slog"
	"sync"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

// A client that waits for each large WRITE would leave the drive and the network
// idle by turns. So its unstable writes are answered first and done afterwards.
// Each keeps its call and buffer meanwhile, which bounds them.

const (
	// streamingSize is the size from which a write goes straight to the drive, and a read is worth fetching early.
	streamingSize = 64 << 10
	// spareSpace must stay free, so that the write that fills a volume is the one that hears of it.
	spareSpace = 16 << 20
)

// A backlog is the writes that were answered and are not yet done. Those to one file are done in order.
type backlog struct {
	mu    sync.Mutex
	bytes int64
	last  map[volume.Node]chan struct{} // closed when the file's latest is done
	// failed keeps each file's error until its COMMIT. While it has entries no write joins the backlog, which bounds it.
	failed map[volume.Node]error
}

// writeBehind starts the write, and reports true, if that is worth while and it is all but sure to succeed.
func (c *call) writeBehind(node volume.Node, data []byte, offset int64) bool {
	s, b := c.server, &c.server.backlog
	if len(data) < streamingSize || !c.connection.alone() || c.connection.wroteTo.Load() != node.Ino {
		return false
	}
	usage, size := s.volume.Usage(), int64(len(data))
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.failed) > 0 || usage.ReadOnly || usage.FreeBytes < b.bytes+size+spareSpace || offset+size > usage.MaxFileSize {
		return false
	}
	previous, done := b.last[node], make(chan struct{})
	b.last[node], b.bytes, c.behind = done, b.bytes+size, done
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		_, err := s.volume.WriteAt(node, data, offset)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.bytes -= size
		if b.last[node] == done {
			delete(b.last, node)
		}
		if err != nil && !errors.Is(err, syscall.ESTALE) {
			b.failed[node] = err
			s.newVerifier() // for writers other than the one whose COMMIT comes first
			s.failures.log("nfs: an unstable write failed", slog.Any("error", err))
		}
	}()
	return true
}

// await returns once the file has every write that was answered.
func (b *backlog) await(node volume.Node) {
	b.mu.Lock()
	done := b.last[node]
	b.mu.Unlock()
	if done != nil {
		<-done
	}
}

func (b *backlog) empty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.last) == 0
}

func (b *backlog) takeFailure(node volume.Node) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer delete(b.failed, node)
	return b.failed[node]
}
