package engine

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/switcher"
	"github.com/duet/duet/tcpip"
)

const (
	// drainTimeout bounds all of one switch's waits for links to send what they were
	// given. It is long enough for a busy machine to schedule the network server,
	// and shorter than the time after which Linux retransmits.
	drainTimeout = 100 * time.Millisecond
	// maxOldLinkRounds bounds the reading of the old link, to which a peer may go on sending.
	maxOldLinkRounds = 8
)

var errNoPrimary = errors.New("the link to netd is down; start `duet netd` again")

// A drainer is a queue whose Flush only hands frames to another process.
type drainer interface {
	// Drain waits until that process has taken a turn, and sent all that was flushed.
	Drain(limit time.Duration)
}

// A secondaryLink is a direct link that the engine uses beside its link to netd. It implements switcher.SecondaryLink.
type secondaryLink struct {
	engine *Engine
	*attachment
}

// Join implements switcher.Stack.
func (e *Engine) Join(link nic.Link) (switcher.SecondaryLink, error) {
	var primary *attachment
	e.eachLoop(func(l *Loop) { primary = l.primary })
	if primary == nil {
		return nil, errNoPrimary
	}
	state, _ := driver.StateOf(link)
	if promised := primary.state.Load().MTU; state.MTU < promised {
		return nil, fmt.Errorf("its MTU of %d is below the %d that peers were promised; raise it, or restart netd and this program", state.MTU, promised)
	}
	d := &secondaryLink{e, e.attach(link, false)}
	e.followLink(d.attachment)
	return d, nil
}

// Frames implements switcher.Stack.
func (e *Engine) Frames() (frames uint64) {
	e.eachLoop(func(l *Loop) { frames += l.frames })
	return frames
}

// Announce implements switcher.Stack.
func (e *Engine) Announce() { e.eachStack((*tcpip.Stack).Announce) }

func (d *secondaryLink) Failed() <-chan error { return d.failures }
func (d *secondaryLink) Leave()               { d.engine.detach(d.attachment) }

func (d *secondaryLink) Silence() time.Duration {
	return since(clock(), tcpip.Instant(d.lastFrame.Load()))
}

// Use moves all sending to the secondary link, or back to the primary one. It locks every loop meanwhile, so that
// frames stay in order in both directions and no peer takes one for lost.
func (d *secondaryLink) Use(on bool) (pause time.Duration, err error) {
	loops := d.engine.loops
	for _, l := range loops {
		l.mu.Lock()
		defer l.mu.Unlock()
	}
	began := clock()
	from, to := loops[0].primary, d.attachment
	if !on {
		from, to = to, from
	}
	switch {
	case to == nil:
		return 0, errNoPrimary
	case loops[0].state == stopped:
		return 0, net.ErrClosed
	case len(to.failures) > 0:
		return 0, errors.New("the link has just failed; try again")
	}
	deadline := began + tcpip.Instant(drainTimeout)
	for _, l := range loops {
		// Frames that are left refer to memory that the stack will use again, so that link must never send them.
		if l.drainSent(deadline) && l.sending == d.attachment && !on {
			l.linkFailed(l.sending, errors.New("it has stopped sending"))
		}
	}
	for _, l := range loops {
		l.sendOn(to)
	}
	loops[0].drainSent(deadline) // This sends the announcement of the new hardware address.
	readOldLink(loops, from, deadline)
	d.lastFrame.Store(int64(clock()))
	return since(clock(), began), nil
}

// drainSent waits until what the loop has staged is on the wire, and reports whether some is left at the deadline.
func (l *Loop) drainSent(deadline tcpip.Instant) (pending bool) {
	for l.tx != nil {
		var err error
		pending, err = l.tx.Flush()
		if !pending || err != nil || clock() > deadline {
			break
		}
	}
	if s, ok := l.tx.(drainer); ok {
		s.Drain(since(deadline, clock()))
	}
	return pending
}

// readOldLink reads what peers sent to the old link before they learnt of the new one. It stops when it has found the
// link empty twice in a row.
func readOldLink(loops []*Loop, old *attachment, deadline tcpip.Instant) {
	for round, empty := 0, 0; round < maxOldLinkRounds && empty < 2; round++ {
		empty++
		for _, l := range loops {
			for _, p := range slices.Clone(l.rxQueues) {
				if p.attachment == old && l.readUntilEmpty(p, deadline) {
					empty = 0
				}
			}
		}
	}
}

// readUntilEmpty reads up to a few rings' worth of frames from a queue, and reports whether there were any.
func (l *Loop) readUntilEmpty(p rxQueue, deadline tcpip.Instant) (found bool) {
	const maxBatches = 128
	if s, ok := p.Queue.(drainer); ok {
		s.Drain(since(deadline, clock()))
	}
	for range maxBatches {
		if n, ok := l.receiveFrom(p); n == 0 || !ok {
			break
		}
		found = true
	}
	return found
}
