package nvme

import (
	"errors"
	"os"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nvme/internal/block"
)

// A splitter turns checked commands into pieces that a transport takes: it
// splits the long ones, and emulates the commands that the device lacks. Its owner locks it.
//
// A command ends only in poll, so none ends unseen while its owner sleeps in Wait.
type splitter struct {
	transport block.Queue
	info      Info // with the limits in whole blocks, and less what the device has since refused
	zeroes    []byte
	flushes   *flushHistory
	// base is where the device starts on its disk, which is not zero for a partition.
	base int64

	requests []request
	unused   []*request
	// backlog holds the requests that wait for a tag. They get tags in rotation.
	backlog fifo.Queue[*request]
	// abandoned holds those that a timeout took from the backlog with no piece open.
	abandoned fifo.Queue[*request]

	pieces []piece // by tag
	tags   []uint64
	batch  []block.Command
	ended  []block.Completion
}

// A request is an open command.
type request struct {
	op         Op
	fua        bool // for each piece
	flushAfter bool
	queued     bool // in the backlog
	open       int  // pieces
	// The bytes from next to end are not yet sent. data is all of the command's.
	start, next, end int64
	data             []byte
	tag              uint64
	err              error
}

type piece struct {
	of *request
	op block.Op
}

func newSplitter(transport block.Queue, info Info, zeroes []byte, flushes *flushHistory) *splitter {
	info.MaxTransfer &^= info.BlockSize - 1
	info.MaxErase &^= int64(info.BlockSize - 1)
	if info.MaxErase <= 0 {
		info.Discard, info.WriteZeroes = false, false
	}
	s := &splitter{
		transport: transport,
		info:      info,
		zeroes:    zeroes[:min(len(zeroes), info.MaxTransfer)],
		flushes:   flushes,
		requests:  make([]request, info.Depth),
		pieces:    make([]piece, info.Depth),
		batch:     make([]block.Command, 0, info.Depth),
		ended:     make([]block.Completion, info.Depth),
	}
	for i := info.Depth - 1; i >= 0; i-- {
		s.unused = append(s.unused, &s.requests[i])
		s.tags = append(s.tags, uint64(i))
	}
	return s
}

func (s *splitter) full() bool { return len(s.unused) == 0 }
func (s *splitter) idle() bool { return len(s.unused) == len(s.requests) }

// add opens c, which the next send starts. The splitter must not be full.
func (s *splitter) add(c *Command) {
	r := s.unused[len(s.unused)-1]
	s.unused = s.unused[:len(s.unused)-1]
	length := c.Length
	if c.Op == Read || c.Op == Write {
		length = int64(len(c.Data))
	}
	r.op, r.data, r.tag = c.Op, c.Data, c.Tag
	r.start, r.next, r.end = c.Offset, c.Offset, c.Offset+length
	r.fua, r.flushAfter = false, false
	if c.FUA && s.info.WriteCache {
		r.fua = c.Op == Write && s.info.FUA
		r.flushAfter = c.Op == WriteZeroes || c.Op == Write && !s.info.FUA
	}
	if s.backlog.Len() > 0 || len(s.tags) == 0 || s.nextPiece(r) {
		s.enqueue(r)
	}
}

func (s *splitter) enqueue(r *request) {
	if !r.queued {
		r.queued = true
		s.backlog.Push(r)
	}
}

// nextPiece adds r's next piece to the batch, and reports whether r has more. A tag must be free.
func (s *splitter) nextPiece(r *request) (more bool) {
	tag := s.tags[len(s.tags)-1]
	s.tags = s.tags[:len(s.tags)-1]
	s.batch = append(s.batch, block.Command{})
	c := &s.batch[len(s.batch)-1]
	c.Op = block.Op(r.op)
	c.FUA = r.fua
	c.Offset = s.base + r.next
	c.Tag = tag
	n := r.end - r.next
	switch {
	case r.op == Read || r.op == Write:
		n = min(n, int64(s.info.MaxTransfer))
		c.Data = r.data[r.next-r.start:][:n]
	case r.op == Discard && s.info.Discard, r.op == WriteZeroes && s.info.WriteZeroes:
		n = min(n, s.info.MaxErase)
		c.Length = n
	case r.op == WriteZeroes:
		n = min(n, int64(len(s.zeroes)))
		c.Op, c.Data = block.Write, s.zeroes[:n]
	default: // a Flush, which is also the harmless piece of a Discard that the device lacks
		c.Op, c.Offset = block.Flush, 0
	}
	s.pieces[tag] = piece{of: r, op: c.Op}
	r.open++
	r.next += n
	return r.next != r.end
}

// send submits what add has cut, and as much of the backlog as there are tags for.
func (s *splitter) send() {
	for s.backlog.Len() > 0 && len(s.tags) > 0 {
		r := s.backlog.Pop()
		r.queued = false
		if s.nextPiece(r) {
			s.enqueue(r)
		}
	}
	if len(s.batch) > 0 {
		s.transport.Submit(s.batch)
		s.batch = s.batch[:0]
	}
}

func (s *splitter) poll(done []Completion) (n int) {
	ended := s.ended[:min(len(done), len(s.ended))]
	if len(ended) == 0 {
		return 0
	}
	ended = ended[:s.transport.Poll(ended)]
	for i := range ended {
		p := s.pieces[ended[i].Tag]
		s.tags = append(s.tags, ended[i].Tag)
		r := p.of
		r.open--
		err := ended[i].Err
		if p.op == block.Flush {
			err = s.flushes.result(err)
		}
		if err != nil {
			s.fail(p, err)
		}
		if r.open > 0 || r.queued {
			continue
		}
		if r.flushAfter && r.err == nil {
			r.op, r.flushAfter = Flush, false
			s.enqueue(r)
			continue
		}
		done[n] = s.finish(r)
		n++
	}
	for ; s.abandoned.Len() > 0 && n < len(done); n++ {
		done[n] = s.finish(s.abandoned.Pop())
	}
	if s.backlog.Len() > 0 {
		s.send()
	}
	return n
}

func (s *splitter) finish(r *request) Completion {
	c := Completion{Tag: r.tag, Err: r.err}
	r.err = nil
	s.unused = append(s.unused, r)
	return c
}

func (s *splitter) arm() bool { return s.abandoned.Len() == 0 && s.transport.Arm() }

// fail handles the error of a piece. Some devices, such as files, show that they
// cannot discard or zero only by refusing the command.
func (s *splitter) fail(p piece, err error) {
	r := p.of
	lacking := errors.Is(err, block.StatusInvalidOpcode)
	switch {
	case r.err != nil:
	case lacking && p.op == block.Discard:
		s.info.Discard = false
	case lacking && p.op == block.WriteZeroes:
		s.info.WriteZeroes = false
		r.next = r.start
		s.enqueue(r)
	default:
		r.err = err
		s.dequeue(r)
		if stalled(err) {
			s.abandonBacklog(err)
		}
	}
}

// abandonBacklog fails the requests that waited behind a stalled one, which
// would otherwise each start a timeout of their own.
func (s *splitter) abandonBacklog(err error) {
	for s.backlog.Len() > 0 {
		r := s.backlog.Pop()
		r.queued, r.err = false, err
		if r.open == 0 {
			s.abandoned.Push(r)
		}
	}
}

// dequeue takes r out of the backlog.
func (s *splitter) dequeue(r *request) {
	if !r.queued {
		return
	}
	r.queued = false
	for range s.backlog.Len() {
		if other := s.backlog.Pop(); other != r {
			s.backlog.Push(other)
		}
	}
}

// stalled reports whether err means that the device has stopped answering.
func stalled(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, block.StatusHostPath)
}
