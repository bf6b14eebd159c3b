package pci

import (
	"sync"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
	"github.com/duet/duet/nvme/internal/writelog"
)

const (
	// A command's ID is its tag and, above that, a count of the tag's uses. So
	// a late abort or a repeated completion does not hit the tag's next command.
	tagBits = 12
	// maxDepth keeps clear of the ID 0xffff, which the error log reserves.
	maxDepth = 1<<tagBits - 1
)

type slotState uint8

const (
	free    slotState = iota
	sent              // the controller may touch its data
	waiting           // to be sent, by the supervisor
)

// A recoveryStep is the last thing that has been tried for a slow command.
type recoveryStep uint8

const (
	noStep recoveryStep = iota
	aborted
	wasReset
)

// A slot holds the open command of one tag.
type slot struct {
	entry spec.Command
	// seen is when the supervisor first saw it, so that Submit needs no clock. Zero is not yet.
	seen  time.Duration
	state slotState
	tried recoveryStep
	// logged says that the command passes through the write log, and so is kept in command.
	logged bool
	// refusal is the last transient status. The supervisor turns the delay that came with it into retryAt.
	refusal             block.Status
	retryDelay, retryAt time.Duration

	command block.Command
	ticket  writelog.Ticket
}

// A queue is an I/O ring and its open commands. It lasts as long as the driver.
type queue struct {
	namespace spec.Namespace
	prps      prpTable
	// ranges has room for the data of a Discard in each slot.
	ranges region
	wakeup eventfd
	// interrupts says that the controller signals wakeup.
	interrupts  bool
	retryDelays spec.RetryDelays
	log         *writelog.Log // may be nil
	// busy wakes the supervisor.
	busy chan<- struct{}

	// mu is contended only by the supervisor, which never waits while it holds it.
	mu    sync.Mutex
	ring  ring
	slots []slot
	open  int
	// ended holds completions that the supervisor found or made, one for each slot at most.
	ended []block.Completion
	// live says that the controller has the ring.
	live bool
	// watched says that the supervisor will look here again.
	watched bool
	// armed says that someone may be asleep on wakeup.
	armed bool
	// taken says that a handle is open.
	taken bool
	// failure ends every command, while the controller is lost.
	failure error
}

func (q *queue) Submit(batch []block.Command) {
	if len(batch) == 0 {
		return
	}
	q.mu.Lock()
	for i := range batch {
		s := q.fill(&batch[i])
		if q.live {
			q.send(s)
		}
	}
	q.open += len(batch)
	if q.live {
		q.ring.ringDoorbell()
	} else if q.failure != nil {
		q.failAll()
	}
	if !q.watched {
		q.watched = true
		select {
		case q.busy <- struct{}{}:
		default:
		}
	}
	if !q.interrupts {
		q.wake()
	}
	q.mu.Unlock()
}

func (q *queue) fill(c *block.Command) *slot {
	s := &q.slots[c.Tag]
	s.seen, s.state, s.tried, s.refusal = 0, waiting, noStep, 0
	s.retryDelay, s.retryAt = 0, 0
	s.logged = c.Op != block.Read && q.log != nil
	if s.logged {
		s.command = *c // send builds the entry
	} else {
		q.build(s, c)
	}
	return s
}

func (q *queue) build(s *slot, c *block.Command) {
	id := s.entry.ID
	q.namespace.Build(&s.entry, c)
	s.entry.ID = id
	switch c.Op {
	case block.Read, block.Write:
		s.entry.Pointer[0], s.entry.Pointer[1] = q.prps.pointers(c.Data)
	case block.Discard:
		q.namespace.PutRange(q.ranges.bytes[c.Tag*spec.RangeSize:], c)
		s.entry.Pointer[0] = q.ranges.address + c.Tag*spec.RangeSize
	}
}

func (q *queue) send(s *slot) {
	if s.logged {
		q.buildLogged(s)
	}
	s.entry.ID += 1 << tagBits
	s.state = sent
	q.ring.push(&s.entry)
}

// buildLogged builds the entry of s's command, or first that of a Flush which makes room for it in the log.
func (q *queue) buildLogged(s *slot) {
	if q.log.Begin(&s.ticket, &s.command) {
		q.build(s, &block.Command{Op: block.Flush})
	} else {
		q.build(s, &s.command)
	}
}

func (q *queue) Poll(done []block.Completion) (n int) {
	q.mu.Lock()
	if len(q.ended) > 0 {
		n = copy(done, q.ended)
		q.ended = q.ended[:copy(q.ended, q.ended[n:])]
	}
	n += q.reap(done[n:])
	q.mu.Unlock()
	return n
}

// reap moves completions from the ring to done.
func (q *queue) reap(done []block.Completion) (n int) {
	if !q.live {
		return 0
	}
	popped, resent := 0, false
	for ; n < len(done) && popped < len(q.slots); popped++ {
		id, status, ok := q.ring.peek()
		if !ok {
			break
		}
		q.ring.pop()
		s := q.sentAs(id)
		switch {
		case s == nil: // the controller's mistake; the command that it meant will time out
		case status.Code() != 0 && s.shouldRetry(status):
			s.state, s.retryDelay = waiting, q.retryDelays.For(status)
			if status.Code() != block.StatusAbortRequested {
				s.refusal = status.Code()
			}
		default:
			again, err := false, status.Err()
			if s.logged {
				again, err = q.log.End(&s.ticket, &s.command, err)
			}
			if again {
				q.send(s)
				resent = true
				continue
			}
			s.state = free
			done[n] = block.Completion{Tag: tagOf(id), Err: err}
			n++
		}
	}
	if popped > 0 {
		q.open -= n
		q.ring.release()
	}
	if resent {
		q.ring.ringDoorbell()
	}
	return n
}

func tagOf(id uint16) uint64 { return uint64(id % (1 << tagBits)) }

// sentAs returns the command that the controller knows by id, or nil.
func (q *queue) sentAs(id uint16) *slot {
	if tag := tagOf(id); tag < uint64(len(q.slots)) && q.slots[tag].state == sent && q.slots[tag].entry.ID == id {
		return &q.slots[tag]
	}
	return nil
}

// shouldRetry is true of a transient status, and of the answer to our own abort.
func (s *slot) shouldRetry(status spec.StatusField) bool {
	return status.Transient() || status.Code() == block.StatusAbortRequested && s.tried != noStep
}

// end completes a command that the controller does not have.
func (q *queue) end(s *slot, err error) {
	q.log.Cancel(&s.ticket, &s.command)
	s.state = free
	q.open--
	q.ended = append(q.ended, block.Completion{Tag: tagOf(s.entry.ID), Err: err})
	q.wake()
}

func (q *queue) failAll() {
	for i := range q.slots {
		if s := &q.slots[i]; s.state != free {
			q.end(s, q.failure)
		}
	}
}

func (q *queue) wake() {
	if q.armed {
		q.armed = false
		q.wakeup.signal()
	}
}
