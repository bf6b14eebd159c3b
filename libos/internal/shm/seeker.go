package shm

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/libos/internal/shm/ring"
)

const (
	// maxMappings bounds a process's paired streams, far below Linux's default of 65,530 mappings. Further connections stay on their carriers.
	maxMappings = 8192
	// maxSearches bounds the searches at one time, each of which holds a few descriptors.
	maxSearches = 128
	// searchTime is how long a search waits for the peer to start its own.
	searchTime = time.Second
	// The pause after a search that failed doubles up to maxSearchPause, since the peer is probably not a Duet program.
	firstSearchPause = 100 * time.Millisecond
	maxSearchPause   = 30 * time.Second
)

var mappings, searches atomic.Int32

// A seeker runs a stream's searches for its peer, one at a time.
type seeker struct {
	mu               sync.Mutex
	cancel           context.CancelFunc // nil unless a search is running
	notBefore, pause time.Duration
}

// seek starts a search if one is due. It needs the receiver's lock or the sender's, so that the carrier is still open.
func (s *Stream) seek() {
	k := &s.seeker
	k.mu.Lock()
	defer k.mu.Unlock()
	if s.detached || k.cancel != nil || clock() < k.notBefore || mappings.Load() >= maxMappings || searches.Load() >= maxSearches {
		return
	}
	pairing, err := s.carrier.StartPairing()
	if err != nil {
		k.backOff()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), searchTime)
	k.cancel = cancel
	searches.Add(1)
	go func() {
		defer searches.Add(-1)
		defer cancel()
		if mapping, err := finishAndMap(ctx, pairing); err == nil {
			s.attach(mapping, pairing.Local, pairing.Remote)
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		k.cancel = nil
		k.backOff()
	}()
}

func (k *seeker) backOff() {
	k.pause = min(max(2*k.pause, firstSearchPause), maxSearchPause)
	k.notBefore = clock() + k.pause
}

func (k *seeker) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.cancel != nil {
		k.cancel()
	}
}

func finishAndMap(ctx context.Context, pairing Pairing) ([]byte, error) {
	memory, err := pairing.Finish(ctx)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(memory)
	mapping, err := mapSealed(memory, ring.MemorySize)
	if err == nil {
		mappings.Add(1)
	}
	return mapping, err
}

func unmap(mapping []byte) {
	_ = syscall.Munmap(mapping) // it fails only for an address that is not mapped
	mappings.Add(-1)
}
