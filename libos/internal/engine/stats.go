package engine

import (
	"slices"
	"sync"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// A dropReason says why the engine, rather than a stack or a device, lost a frame.
type dropReason uint8

const (
	dropHandoffFull dropReason = iota // another loop's mailbox was full
	dropSocketFull                    // a UDP socket's receive queue was full
	dropLinkFull                      // the link had no room for a datagram, even after a wait
	dropReasons
)

var dropNames = [dropReasons]string{"handoff_full", "socket_full", tcpip.DropLinkFull.String()}

// countDrop needs no lock.
func (l *Loop) countDrop(reason dropReason) { l.drops[reason].Add(1) }

// Stats adds up the loops' figures.
func (e *Engine) Stats() inspect.Stats {
	total := inspect.Stats{Drops: map[string]uint64{}}
	for _, l := range e.loops {
		l.mu.Lock()
		s := l.stack.Stats()
		total.ReceivedFrames += l.frames
		total.ReceivedBytes += l.bytes
		l.mu.Unlock()
		total.Connections += s.Conns
		total.TimeWait += s.TimeWait
		total.BufferBytes += s.BufferBytes
		total.SentFrames += s.SentFrames
		total.SentBytes += s.SentBytes
		total.Retransmits += s.Retransmits
		total.Timeouts += s.Timeouts
		for reason, count := range s.Drops {
			total.Drops[tcpip.DropReason(reason).String()] += count
		}
		for reason, name := range dropNames {
			total.Drops[name] += l.drops[reason].Load()
		}
	}
	e.readDevices(total.Drops)
	return total
}

// OnSecondaryLink reports whether the stack sends on a link other than its primary one.
func (e *Engine) OnSecondaryLink() bool {
	l := e.loops[0]
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sending != nil && l.sending != l.primary
}

// txQueue returns what the loop sends on from now on, given its queue of the new link.
func (l *Loop) txQueue(queue nic.Queue) nic.Queue {
	if l == l.engine.loops[0] {
		go l.engine.readDevices(nil) // the new link's first reading, and the old one's last
	}
	return l.tapped(queue)
}

// deviceDrops adds up what the drivers of one link after another report. A
// driver's totals may start above zero, so only their growth counts.
type deviceDrops struct {
	mu     sync.Mutex // taken before a loop's
	last   map[*attachment]map[driver.DropReason]uint64
	totals map[driver.DropReason]uint64
}

// readDevices brings the totals up to date, and puts them in drops unless that is nil.
func (e *Engine) readDevices(drops map[string]uint64) {
	first := e.loops[0] // it serves a queue of every link
	d := &first.devices
	d.mu.Lock()
	defer d.mu.Unlock()
	first.mu.Lock()
	ports := slices.Clone(first.rxQueues)
	first.mu.Unlock()

	if d.totals == nil {
		d.totals = map[driver.DropReason]uint64{}
	}
	readings := map[*attachment]map[driver.DropReason]uint64{}
	for _, p := range ports {
		counter, ok := p.attachment.link.(driver.DropCounter)
		if _, done := readings[p.attachment]; done || !ok {
			continue
		}
		readings[p.attachment] = counter.Drops()
		for reason, count := range readings[p.attachment] {
			before, known := d.last[p.attachment][reason]
			if !known || before > count {
				before = count
			}
			d.totals[reason] += count - before
		}
	}
	d.last = readings
	if drops != nil {
		for reason, count := range d.totals {
			drops["device_"+string(reason)] = count
		}
	}
}
