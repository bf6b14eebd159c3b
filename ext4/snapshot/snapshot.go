package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/cow"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/nvme"
)

// releaseDelay is how long a snapshot lasts before it is worth reading all
// bitmaps, to spare the program the saving of blocks that were free.
const releaseDelay = time.Second

// ErrNoProgram is the error of [Take] if it finds no program that has the volume open.
var ErrNoProgram = errors.New("no program offers a snapshot of the volume")

// A Snapshot is a read-only [ext4.Device]. It has every change that had returned
// in the program when [Take] was called, and is otherwise as a power cut would
// have left the volume. What its unused blocks read as is undefined.
//
// Reads fail once the program has closed the volume or ended. They also fail if
// this process falls so far behind that the program's writes would have to wait for it.
type Snapshot struct {
	client *cow.Client
	device nvme.Description
	pid    int
	timer  *time.Timer
	// layout reads the volume's bitmaps once, before any block is released.
	layout func() (volumeLayout, error)
}

// Config says how to take a snapshot. The zero value is what [Take] uses.
type Config struct {
	// TempDir is the folder that keeps the blocks which the program overwrites
	// while the snapshot lasts. The default is that of [os.TempDir].
	TempDir string
}

// Take finds the program that has the volume at url open, and asks it for a
// snapshot. The program must run as the same user, unless the caller is root.
func Take(url string) (*Snapshot, error) { return Config{}.Take(url) }

// Take is [Take] with this configuration.
func (c Config) Take(url string) (*Snapshot, error) {
	id, err := nvme.Identify(url)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoProgram, err)
	}
	err = ErrNoProgram
	for p := range programs(id) {
		s, failure := c.takeFrom(p, id)
		if failure == nil {
			return s, nil
		}
		err = fmt.Errorf("ask process %d of user %d, which has the volume open: %w", p.PID, p.UID, failure)
	}
	return nil, err
}

func (c Config) takeFrom(p program, id nvme.Identity) (*Snapshot, error) {
	if err := p.check(id); err != nil {
		_ = p.conn.Close()
		return nil, err
	}
	client, err := cow.Take(p.conn, c.TempDir)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{client: client, pid: p.PID}
	if err := json.Unmarshal(client.Device, &s.device); err != nil {
		client.Close()
		return nil, err
	}
	s.layout = sync.OnceValues(s.releaseUnused)
	s.timer = time.AfterFunc(releaseDelay, func() { _, _ = s.layout() })
	return s, nil
}

func (s *Snapshot) releaseUnused() (volumeLayout, error) {
	l, err := readLayout(s)
	if err == nil {
		for r := range l.unused.Present(layout.Run{Count: l.geo.Blocks}) {
			s.client.Release(r)
		}
	}
	return l, err
}

// Describe returns what the program said of its device.
func (s *Snapshot) Describe() nvme.Description { return s.device }

// PID is the program's process ID, or zero if that cannot be seen from here.
func (s *Snapshot) PID() int { return s.pid }

// Size is that of the device, in bytes.
func (s *Snapshot) Size() int64 { return int64(s.client.Blocks) * int64(s.BlockSize()) }

// BlockSize is that of the volume.
func (s *Snapshot) BlockSize() int { return s.client.BlockSize }

// Exclusive reports that a snapshot never changes.
func (s *Snapshot) Exclusive() bool { return true }

// ReadAt is that of io.ReaderAt, at any alignment.
func (s *Snapshot) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, syscall.EINVAL
	}
	unit, n := int64(s.BlockSize()), min(int64(len(p)), max(0, s.Size()-off))
	skip, whole := off%unit, p[:n]
	aligned := n == 0 || skip == 0 && n%unit == 0
	if !aligned {
		whole = make([]byte, (skip+n+unit-1)/unit*unit)
	}
	if err := s.client.Read(whole, uint64(off/unit)); err != nil {
		return 0, err
	}
	if !aligned {
		copy(p[:n], whole[skip:])
	}
	if int(n) < len(p) {
		return int(n), io.EOF
	}
	return int(n), nil
}

// WriteAt fails with EROFS.
func (s *Snapshot) WriteAt([]byte, int64) (int, error) { return 0, syscall.EROFS }

// Sync does nothing.
func (s *Snapshot) Sync() error { return nil }

// Close ends the snapshot, and the reads that are in progress. It may be called again.
func (s *Snapshot) Close() error {
	s.timer.Stop()
	s.client.Close()
	return nil
}
