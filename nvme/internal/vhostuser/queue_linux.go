package vhostuser

import (
	"time"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nvme/internal/block"
)

// A queue has one share of a virtqueue's slots. The virtqueue's lock guards it.
type queue struct {
	driver    *driver
	virtqueue *virtqueue
	share     int

	ended fifo.Queue[block.Completion] // at most Info.Depth
	armed bool
	block.Signal
}

// openShare returns nil if that share is taken.
func (v *virtqueue) openShare(d *driver, share int) *queue {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.queues[share] != nil {
		return nil
	}
	v.queues[share] = &queue{driver: d, virtqueue: v, share: share, Signal: block.NewSignal()}
	return v.queues[share]
}

func (q *queue) Submit(batch []block.Command) {
	v := q.virtqueue
	deadline := time.Now().Add(v.timeout)
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, c := range batch {
		if c.Op == block.Flush && (!q.driver.info.WriteCache || q.driver.info.ReadOnly) {
			c.Op = opIdentify // the back end may refuse a flush, and has nothing to flush
		}
		q.driver.fingerprint.note(&c)
		i := q.share*v.depth + int(c.Tag)
		s := &v.slots[i]
		s.Command, s.open, s.deadline = c, true, deadline
		if v.channel != nil {
			v.send(i)
		}
	}
	if v.channel != nil {
		v.channel.publish()
	}
	if !v.watching {
		v.watching = true
		v.watchdog.Reset(v.timeout)
	}
}

func (q *queue) Poll(done []block.Completion) (n int) {
	v := q.virtqueue
	v.mu.Lock()
	defer v.mu.Unlock()
	v.reap()
	for ; n < len(done) && q.ended.Len() > 0; n++ {
		done[n] = q.ended.Pop()
	}
	return n
}

func (q *queue) Arm() bool {
	v := q.virtqueue
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.channel != nil {
		v.channel.wantInterrupts(true)
	}
	v.reap() // what ended before the back end could see that
	if q.ended.Len() > 0 {
		return false
	}
	q.armed = true
	return true
}

func (q *queue) fire() {
	if q.armed {
		q.armed = false
		q.Fire()
	}
}

func (q *queue) Close() error {
	v := q.virtqueue
	v.mu.Lock()
	defer v.mu.Unlock()
	v.queues[q.share] = nil
	q.End()
	return nil
}
