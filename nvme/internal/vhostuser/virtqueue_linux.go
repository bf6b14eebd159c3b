package vhostuser

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/writelog"
)

var errSilent = errors.New("the back end does not answer")

// A virtqueue holds commands from session to session. Back ends often have only
// one, so several queues may share it, each with a run of Info.Depth slots.
type virtqueue struct {
	depth   int
	timeout time.Duration
	log     *writelog.Log // may be nil

	mu              sync.Mutex
	channel         *channel // nil between sessions
	disconnectCause error    // why channel is nil
	slots           []slot
	queues          []*queue // nil where closed
	// watchdog is pending whenever a command is open, and is left to run out when none is.
	watchdog *time.Timer
	watching bool
}

type slot struct {
	block.Command
	open     bool
	deadline time.Time
	ticket   writelog.Ticket
}

func newVirtqueue(queues, depth int, timeout time.Duration, log *writelog.Log) *virtqueue {
	v := &virtqueue{depth: depth, timeout: timeout, log: log, slots: make([]slot, queues*depth), queues: make([]*queue, queues)}
	v.watchdog = time.AfterFunc(time.Hour, v.expire)
	v.watchdog.Stop()
	return v
}

// attach sends the open commands again over c.
func (v *virtqueue) attach(c *channel) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.channel, v.disconnectCause = c, nil
	for i := range v.slots {
		if v.slots[i].open {
			v.send(i)
		}
	}
	c.publish()
	c.listen(v.interrupt)
}

// send offers the command in slot i, or first a Flush that makes room for it in the log.
func (v *virtqueue) send(i int) {
	if s := &v.slots[i]; v.log != nil && v.log.Begin(&s.ticket, &s.Command) {
		v.channel.offer(i, &block.Command{Op: block.Flush})
	} else {
		v.channel.offer(i, &s.Command)
	}
}

// detach ends the use of the session's memory.
func (v *virtqueue) detach(disconnectCause error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.reap()
	v.channel, v.disconnectCause = nil, disconnectCause
}

func (v *virtqueue) hangUp(cause error) {
	if v.channel != nil {
		v.channel.session.end(cause)
		v.channel, v.disconnectCause = nil, cause
	}
}

// interrupt wakes the armed queues, which then poll for themselves.
func (v *virtqueue) interrupt() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.channel != nil {
		v.channel.wantInterrupts(false)
	}
	for _, q := range v.queues {
		if q != nil {
			q.fire()
		}
	}
}

// reap passes what the back end has ended to the queues that submitted it.
func (v *virtqueue) reap() {
	for v.channel != nil {
		i, status, err := v.channel.next()
		if err != nil {
			v.hangUp(err)
		}
		if i < 0 {
			return
		}
		s, again := &v.slots[i], false
		if err = v.channel.outcome(i, status, &s.Command); v.log != nil {
			again, err = v.log.End(&s.ticket, &s.Command, err)
		}
		if again {
			v.send(i)
			v.channel.publish()
		} else {
			v.complete(i, err)
		}
	}
}

func (v *virtqueue) complete(i int, err error) {
	s, q := &v.slots[i], v.queues[i/v.depth]
	s.open = false
	q.ended.Push(block.Completion{Tag: s.Tag, Err: err})
	q.fire()
}

// expire fails the commands that are past their deadline. Their slots cannot be
// taken back from the back end, so the session is ended too.
func (v *virtqueue) expire() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.reap()
	now, soonest := time.Now(), v.timeout
	v.watching = false
	for i := range v.slots {
		switch s := &v.slots[i]; {
		case !s.open:
		case s.deadline.After(now):
			v.watching, soonest = true, min(soonest, s.deadline.Sub(now))
		default:
			v.hangUp(errSilent)
			v.log.Cancel(&s.ticket, &s.Command)
			// The cause is not wrapped, because its errno is not the command's.
			v.complete(i, fmt.Errorf("%w: %s", block.StatusTimeout, v.disconnectCause.Error()))
		}
	}
	if v.watching {
		v.watchdog.Reset(soonest)
	}
}
