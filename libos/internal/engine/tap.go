package engine

import (
	"slices"
	"time"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// Tap gives r every frame that the loops receive or send, on whatever link, until stop is called.
func (e *Engine) Tap(r *capture.Recorder) (stop func()) {
	e.eachLoop(func(l *Loop) { l.setRecorders(append(l.recorders, r)) })
	return func() {
		e.eachLoop(func(l *Loop) {
			l.setRecorders(slices.DeleteFunc(slices.Clone(l.recorders), func(other *capture.Recorder) bool { return other == r }))
		})
	}
}

func (l *Loop) setRecorders(recorders []*capture.Recorder) {
	queue := l.tx
	if t, ok := queue.(interface{ untap() nic.Queue }); ok {
		queue = t.untap()
	}
	l.recorders = recorders
	if queue != nil {
		l.tx = l.tapped(queue)
		l.stack.Attach(l.tx, nic.Info{}) // The link is the same, so its description stays.
	}
}

func (l *Loop) record(head, tail []byte, flags capture.Flags) {
	for _, r := range l.recorders {
		r.Record(head, tail, flags)
	}
}

func (l *Loop) recordReceived(frames []nic.Frame) {
	for _, frame := range frames {
		var flags capture.Flags
		if frame.Checksum != nic.ChecksumUnknown {
			flags = capture.Offloaded
		}
		l.record(frame.Data, nil, flags)
	}
}

// tapped returns a wrapper of queue that records what is sent. While no capture is running it returns queue itself.
func (l *Loop) tapped(queue nic.Queue) nic.Queue {
	if len(l.recorders) == 0 {
		return queue
	}
	t := &tappedQueue{Queue: queue, loop: l}
	if gatherer, ok := queue.(driver.Gatherer); ok {
		return tappedGatherer{t, gatherer}
	}
	return t
}

// A tappedQueue records the frames that are sent. The stack fills a frame in after Stage has returned, so each is
// recorded at the next call.
type tappedQueue struct {
	nic.Queue
	loop       *Loop
	head, tail []byte
	flags      capture.Flags
}

func (t *tappedQueue) hold(head, tail []byte, offload nic.Offload) []byte {
	t.head, t.tail, t.flags = head, tail, capture.Outgoing
	if offload.ChecksumStart != 0 {
		t.flags |= capture.Offloaded
	}
	return head
}

func (t *tappedQueue) recordHeld() {
	if t.head != nil {
		t.loop.record(t.head, t.tail, t.flags)
	}
	t.head, t.tail = nil, nil
}

func (t *tappedQueue) untap() nic.Queue {
	t.recordHeld()
	return t.Queue
}

func (t *tappedQueue) Stage(size int, offload nic.Offload) []byte {
	t.recordHeld()
	return t.hold(t.Queue.Stage(size, offload), nil, offload)
}

func (t *tappedQueue) Flush() (bool, error) {
	t.recordHeld()
	return t.Queue.Flush()
}

func (t *tappedQueue) Drain(limit time.Duration) {
	if s, ok := t.untap().(drainer); ok {
		s.Drain(limit)
	}
}

type tappedGatherer struct {
	*tappedQueue
	gatherer driver.Gatherer
}

func (t tappedGatherer) StageHead(size int, tail []byte, offload nic.Offload) []byte {
	t.recordHeld()
	return t.hold(t.gatherer.StageHead(size, tail, offload), tail, offload)
}
