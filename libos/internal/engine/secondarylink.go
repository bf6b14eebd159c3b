package engine

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/switcher"
	"github.com/duet/duet/tcpip"
)

const (
	// settleLimit bounds all of one switch's waits for links to send what they were
	// given. It is long enough for a busy machine to schedule the network server,
	// and shorter than the time after which Linux retransmits.
	settleLimit = 100 * time.Millisecond
	// maxOldLinkRounds bounds the reading of the old link, to which a peer may go on sending.
	maxOldLinkRounds = 8
)

var errNoPrimary = errors.New("the link to netd is down; start `duet netd` again")

// A settler is a queue whose Flush only hands frames to another process.
type settler interface {
	// Settle waits until that process has taken a turn, and sent all that was flushed.
	Settle(limit time.Duration)
}

// A detour is a second link beside the home link. It implements switcher.Detour.
type secondaryLink struct {
	engine *Engine
	*attachment
}

// Join implements switcher.Stack.
func (e *Engine) Join(link nic.Link) (switcher.Detour, error) {
	var primary *attachment
	e.eachLoop(func(l *Loop) { primary = l.primary })
	if primary == nil {
		return nil, errNoPrimary
	}
	if mtu := link.Info().MTU; mtu < primary.info.MTU {
		return nil, fmt.Errorf("its MTU of %d is below the %d that peers were promised; raise it, or restart netd and this program", mtu, primary.info.MTU)
	}
	d := &secondaryLink{e, e.attach(link)}
	d.info.MTU = primary.info.MTU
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

// Use moves all sending to the detour, or back home. Every loop stands still
// meanwhile, so that frames stay in order each way and nothing seems lost.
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
	deadline := began + tcpip.Instant(settleLimit)
	for _, l := range loops {
		l.settle(deadline)
	}
	for _, l := range loops {
		l.sendOn(to)
	}
	loops[0].settle(deadline) // the announcement
	readOldLink(loops, from, deadline)
	d.lastFrame.Store(int64(clock()))
	return since(clock(), began), nil
}

// settle waits until what the loop has staged is on the wire.
func (l *Loop) settle(deadline tcpip.Instant) {
	for l.tx != nil {
		if pending, err := l.tx.Flush(); !pending || err != nil || clock() > deadline {
			break
		}
	}
	if s, ok := l.tx.(settler); ok {
		s.Settle(since(deadline, clock()))
	}
}

// readOldLink reads what peers sent to the old link before they heard of the new,
// until it has been found empty twice running.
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

// exhaust reads up to a few rings' worth from a port, and reports whether there was anything.
func (l *Loop) readUntilEmpty(p rxQueue, deadline tcpip.Instant) (found bool) {
	const maxBatches = 128
	if s, ok := p.Queue.(settler); ok {
		s.Settle(since(deadline, clock()))
	}
	for range maxBatches {
		if n, ok := l.receiveFrom(p); n == 0 || !ok {
			break
		}
		found = true
	}
	return found
}
