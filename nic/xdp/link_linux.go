package xdp

import (
	"sync"
	"time"

	"github.com/duet/duet/nic"
)

// drainLimit bounds how long Close waits for the device to send what was flushed.
const drainLimit = 250 * time.Millisecond

type link struct {
	info      nic.Info
	program   *program
	queues    []*queue
	watcher   *watcher
	closeOnce sync.Once
}

func (l *link) Info() nic.Info { return l.info }

func (l *link) Queues() []nic.Queue {
	queues := make([]nic.Queue, len(l.queues))
	for i, q := range l.queues {
		queues[i] = q
	}
	return queues
}

// String names the modes that the kernel granted, which decide the speed.
func (l *link) String() string {
	switch {
	case l.program.generic:
		return "generic XDP, copy mode"
	case l.queues[0].zeroCopy:
		return "native XDP, zero-copy"
	default:
		return "native XDP, copy mode"
	}
}

// Close also undoes an open that stopped half-way.
func (l *link) Close() (err error) {
	l.closeOnce.Do(func() {
		if l.watcher != nil {
			l.watcher.close()
		}
		// First, because detaching the program resets many devices.
		deadline := time.Now().Add(drainLimit)
		for _, q := range l.queues {
			q.drain(deadline)
		}
		if l.program != nil {
			err = l.program.close()
		}
		for _, q := range l.queues {
			q.close()
		}
	})
	return err
}
