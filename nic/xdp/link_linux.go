package xdp

import (
	"sync"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/internal/netdev"
)

// drainLimit bounds how long Close waits for the device to send what was flushed.
const drainLimit = 250 * time.Millisecond

// running is what opened and resumed links have in common.
type running struct {
	info      nic.Info
	generic   bool
	queues    []*queue
	probe     *netdev.Probe
	closeOnce sync.Once
}

// A link is one that this process opened.
type link struct {
	running
	device  device
	program *program
	watcher *watcher
}

func (l *running) Info() nic.Info { return l.info }

func (l *running) Up() bool { return l.probe.Up() && l.queues[0].sleeper.Err() == nil }

func (l *running) Queues() []nic.Queue {
	queues := make([]nic.Queue, len(l.queues))
	for i, q := range l.queues {
		queues[i] = q
	}
	return queues
}

// String names the modes that the kernel granted, which decide the speed.
func (l *running) String() string {
	switch {
	case l.generic:
		return "generic XDP, copy mode"
	case l.queues[0].zeroCopy:
		return "native XDP, zero-copy"
	default:
		return "native XDP, copy mode"
	}
}

// fail makes Receive report err and Wait return. Any goroutine may call it.
func (l *running) fail(err error) {
	for _, q := range l.queues {
		q.sleeper.Fail(err)
	}
}

// Close also undoes an open that stopped half-way.
func (l *link) Close() (err error) {
	l.closeOnce.Do(func() {
		if l.watcher != nil {
			l.watcher.close()
		}
		l.probe.Close()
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
