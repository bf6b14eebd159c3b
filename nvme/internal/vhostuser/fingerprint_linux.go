package vhostuser

import (
	"sync"
	"time"

	"github.com/duet/duet/nvme/internal/block"
)

// fingerprintLen covers a partition table, and the superblock and UUID of most file systems.
const fingerprintLen = 4096

// A fingerprint recognises a disk by its first bytes, because the protocol has
// no reliable name for one. Without it, a back end that came back with another
// image would be given the writes that were meant for the first. Any goroutine may call it.
type fingerprint struct {
	// original is the start of the disk as it was when opened. It is empty if that could not be read.
	original []byte

	mu sync.Mutex
	// changed marks the bytes that a command may have changed, which prove nothing any more.
	changed []bool
}

// take reads the start of the disk through the first session.
func (f *fingerprint) take(s *session, limit time.Duration) error {
	start := make([]byte, min(int64(max(fingerprintLen, s.disk.blockSize)), int64(s.disk.maxTransfer&^(s.disk.blockSize-1)), s.disk.size))
	refusal, err := s.runBatch([]block.Command{{Op: block.Read, Data: start}}, limit)
	if refusal == nil && err == nil {
		f.original, f.changed = start, make([]bool, len(start))
	}
	return err
}

// note must be called before a command is sent.
func (f *fingerprint) note(c *block.Command) {
	if c.Offset >= int64(len(f.original)) || c.Op != block.Write && c.Op != block.WriteZeroes && c.Op != block.Discard {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	length := c.Length
	if c.Op == block.Write {
		length = int64(len(c.Data))
	}
	for i := range min(length, int64(len(f.original))-c.Offset) {
		if at := c.Offset + i; c.Op != block.Write || c.Data[i] != f.original[at] {
			f.changed[at] = true
		}
	}
}

// check returns errAnotherDisk if a later session's disk differs in a byte that we have not changed.
func (f *fingerprint) check(s *session, limit time.Duration) error {
	if len(f.original) == 0 {
		return nil
	}
	start := make([]byte, len(f.original))
	if refusal, err := s.runBatch([]block.Command{{Op: block.Read, Data: start}}, limit); refusal != nil || err != nil {
		return err // a bad first block must not keep the rest of the disk away
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, b := range start {
		if b != f.original[i] && !f.changed[i] {
			return errAnotherDisk
		}
	}
	return nil
}
