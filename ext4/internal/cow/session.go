package cow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/duet/duet/ext4/internal/blockset"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/internal/system/notify"
)

const (
	// maxSavedBytes bounds the saved blocks that wait for one client.
	maxSavedBytes = 64 << 20
	// maxReads bounds the reads of one client that are in progress or wait to be sent.
	maxReads = 8
)

var errSlow = errors.New("the program overwrote blocks faster than their old contents could be stored, " +
	"and gave the snapshot up so as not to wait; try again on a faster disk, or when the program is less busy")

// A session is one snapshot, in the program that has the device.
type session struct {
	Greeting
	device io.ReaderAt
	// life ends when the snapshot does, with the reason as its cause.
	life context.Context
	end  context.CancelCauseFunc

	savedRoom, readRoom *semaphore.Weighted
	queued              chan struct{}

	mu sync.Mutex
	// settled holds the blocks that have been saved or released, which writes may change freely.
	settled blockset.Set
	queue   fifo.Queue[message]
}

func newSession(ctx context.Context, t *Tracker) *session {
	s := &session{
		Greeting: Greeting{Blocks: uint64(t.device.Size()) / uint64(t.blockSize), BlockSize: t.blockSize}, device: t.device,
		savedRoom: semaphore.NewWeighted(maxSavedBytes), readRoom: semaphore.NewWeighted(maxReads), queued: make(chan struct{}, 1),
	}
	s.life, s.end = context.WithCancelCause(ctx)
	return s
}

// save queues the old contents of those blocks of r that are not settled. It takes the time that it waits from patience.
func (s *session) save(r layout.Run, patience *time.Duration) {
	for r.Count > 0 && s.life.Err() == nil {
		piece := s.pieceOf(r)
		r = layout.Run{Start: piece.End(), Count: r.Count - piece.Count}
		s.mu.Lock()
		needed := slices.Collect(s.settled.Absent(piece))
		s.mu.Unlock()
		if len(needed) > 0 {
			s.savePiece(layout.Run{Start: needed[0].Start, Count: needed[len(needed)-1].End() - needed[0].Start}, patience)
		}
	}
}

func (s *session) savePiece(r layout.Run, patience *time.Duration) {
	if !s.reserve(s.bytes(r.Count), patience) {
		s.end(errSlow)
		return
	}
	old, err := s.read(r)
	if err != nil {
		s.end(err)
		return
	}
	// No write starts before its blocks are settled, so those that still are not were read unchanged.
	s.mu.Lock()
	defer s.mu.Unlock()
	unused := int64(len(old))
	for part := range s.settled.Absent(r) {
		payload := old[s.bytes(part.Start-r.Start):][:s.bytes(part.Count)]
		s.enqueue(message{header{Kind: kindSaved, Blocks: part}, payload})
		unused -= int64(len(payload))
	}
	s.settled.Add(r)
	s.savedRoom.Release(unused)
}

func (s *session) reserve(size int64, patience *time.Duration) bool {
	if s.savedRoom.TryAcquire(size) {
		return true
	}
	began := time.Now()
	defer func() { *patience -= time.Since(began) }()
	ctx, cancel := context.WithTimeout(s.life, *patience)
	defer cancel()
	return s.savedRoom.Acquire(ctx, size) == nil
}

func (s *session) read(r layout.Run) ([]byte, error) {
	data := make([]byte, s.bytes(r.Count))
	if n, err := s.device.ReadAt(data, s.bytes(r.Start)); n < len(data) {
		return nil, fmt.Errorf("read block %d: %w", r.Start, err)
	}
	return data, nil
}

// enqueue needs the lock.
func (s *session) enqueue(m message) {
	s.queue.Push(m)
	notify.Send(s.queued)
}

func (s *session) dequeue() (m message, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue.Len() == 0 {
		return m, false
	}
	return s.queue.Pop(), true
}

// sendQueued returns when the snapshot has ended.
func (s *session) sendQueued(w io.Writer) error {
	for {
		m, ok := s.dequeue()
		// An answer that was queued after the end may show a block that was not saved.
		if s.life.Err() != nil {
			return send(w, failure(context.Cause(s.life)))
		}
		if !ok {
			select {
			case <-s.queued:
			case <-s.life.Done():
			}
			continue
		}
		if err := send(w, m); err != nil {
			return err
		}
		if m.Kind == kindSaved {
			s.savedRoom.Release(int64(len(m.payload)))
		} else {
			s.readRoom.Release(1)
		}
	}
}

// serveRequests returns the reason why it stopped, once no read is in progress.
func (s *session) serveRequests(r io.Reader) error {
	var reads sync.WaitGroup
	defer reads.Wait()
	for {
		m, err := receive(r, nil)
		switch {
		case err != nil:
			return err
		case m.Kind == kindRelease && s.contains(m.Blocks):
			s.mu.Lock()
			s.settled.Add(m.Blocks)
			s.mu.Unlock()
		case m.Kind == kindRead && s.contains(m.Blocks) && s.pieceOf(m.Blocks) == m.Blocks:
			if err := s.readRoom.Acquire(s.life, 1); err != nil {
				return err
			}
			reads.Go(func() { s.answer(m.header) })
		default:
			return fmt.Errorf("the request %+v is not valid", m.header)
		}
	}
}

func (s *session) answer(request header) {
	data, err := s.read(request.Blocks)
	if err != nil {
		s.end(err)
		return
	}
	request.Kind = kindData
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(message{request, data})
}

// dropQueued frees the memory of a snapshot that has ended.
func (s *session) dropQueued() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue, s.settled = fifo.Queue[message]{}, blockset.Set{}
}
