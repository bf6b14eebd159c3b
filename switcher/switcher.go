package switcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif"
)

// A Stack is the TCP/IP stack that a [Switcher] moves. It always receives on its link to netd, wherever it sends.
type Stack interface {
	// Join makes the stack receive on a second link too.
	Join(nic.Link) (SecondaryLink, error)
	// Announce tells the neighbours which hardware address the stack now sends from.
	Announce()
	// Frames returns how many frames the stack has received.
	Frames() uint64
}

// A SecondaryLink is a stack's use of a second link.
type SecondaryLink interface {
	// Use makes the stack send on this link, or with false on its link to netd again, and announces that. It returns
	// how long the stack stood still.
	Use(on bool) (pause time.Duration, err error)
	// Silence is how long ago the link was last in use or received a frame.
	Silence() time.Duration
	// Failed gives the error that has made the stack leave the link.
	Failed() <-chan error
	// Leave makes the stack stop using the link.
	Leave()
}

// A Server leases direct links. Outside tests it is a [Netd].
type Server interface {
	// Acquire leases and opens a direct link.
	Acquire() (*DirectLink, error)
	// ReleaseDirect ends the lease, after the link has been closed.
	ReleaseDirect(broken bool)
	SetAuto(on bool) error
	ReportLoad(framesPerSecond float64)
	// ServeOrders calls move for each order to switch, until ctx ends.
	ServeOrders(ctx context.Context, move func(direct bool) (time.Duration, error))
}

// ErrBusy is returned for a switch that is asked for while another is under way.
var ErrBusy = errors.New("a switch is under way; try again when it is done")

var errNoCarrier = errors.New("it is down or has no carrier; bring it up")

const (
	carrierPoll = 20 * time.Millisecond
	// Opening a link resets many devices, which then take a while to find their carrier.
	carrierTimeout = 3 * time.Second
	// A link counts as drained once it has been silent for its drain time divided by this.
	drainSilenceDivisor = 8
)

// An announcement is not acknowledged, so it is repeated after these times (RFC 5227 section 2.3).
var announcementDelays = [...]time.Duration{50 * time.Millisecond, time.Second}

// A Switcher moves one stack.
type Switcher struct {
	stack   Stack
	server  Server
	logger  *slog.Logger
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	moving sync.Mutex
	direct *lease // It is guarded by moving, and is nil while the stack is on netd.
}

// A lease is the direct link that the stack has now.
type lease struct {
	*DirectLink
	SecondaryLink
	ended chan struct{}
}

// Config describes a [Switcher].
type Config struct {
	Stack  Stack
	Server Server
	// Logger is told when a direct link fails. Nil means [slog.Default].
	Logger *slog.Logger
}

// Start returns a switcher for a stack that is on the server now. It carries out the server's orders until Close.
func Start(config Config) *Switcher {
	s := &Switcher{stack: config.Stack, server: config.Server, logger: config.Logger}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.workers.Go(s.reportLoad)
	s.workers.Go(func() {
		s.server.ServeOrders(s.ctx, func(direct bool) (time.Duration, error) { return s.move(s.ctx, direct, func() {}) })
	})
	return s
}

// Switch moves the stack and ends mode auto, so the stack stays there unless a direct link fails. It returns how long
// the stack stood still, which is zero if it was there already. After an error the stack is where it was. If ctx ends
// after the stack has moved, Switch succeeds at once, and the old link goes on draining.
func (s *Switcher) Switch(ctx context.Context, direct bool) (pause time.Duration, err error) {
	// SetAuto fails only if netd is not running, and then no orders come either.
	return s.move(ctx, direct, func() { _ = s.server.SetAuto(false) })
}

// Auto lets the server move the stack as its load changes.
func (s *Switcher) Auto() error { return s.server.SetAuto(true) }

// move works on a goroutine of its own, because a call to the server cannot be cut short.
func (s *Switcher) move(ctx context.Context, direct bool, onSuccess func()) (time.Duration, error) {
	if !s.moving.TryLock() {
		return 0, ErrBusy
	}
	a, done := &attempt{ctx: ctx}, make(chan error, 1)
	go func() {
		err := s.perform(a, direct)
		if err == nil {
			onSuccess()
		}
		s.moving.Unlock()
		done <- err
	}()
	select {
	case err := <-done:
		return a.outcome(err)
	case <-ctx.Done():
		return a.outcome(ctx.Err())
	}
}

func (s *Switcher) perform(a *attempt, direct bool) error {
	switch {
	case s.ctx.Err() != nil:
		return net.ErrClosed
	case a.ctx.Err() != nil:
		return a.ctx.Err()
	case direct == (s.direct != nil):
		return nil
	case direct:
		return s.toDirect(a)
	}
	return s.toShared(a)
}

func (s *Switcher) toDirect(a *attempt) error {
	restore := raiseGOMAXPROCS()
	link, err := s.server.Acquire()
	restore()
	if err != nil {
		return err
	}
	l := &lease{DirectLink: link, ended: make(chan struct{})}
	if err = s.awaitCarrier(a.ctx, l); err == nil {
		l.SecondaryLink, err = s.stack.Join(link.Link)
	}
	if err == nil {
		err = a.commit(l.SecondaryLink, true)
	}
	if err != nil {
		s.end(l, a.ctx.Err() == nil && s.ctx.Err() == nil)
		return fmt.Errorf("%s: %w", link.Name, err)
	}
	s.direct = l
	s.repeatAnnouncement()
	go s.watch(l)
	return nil
}

func (s *Switcher) awaitCarrier(ctx context.Context, l *lease) error {
	for deadline := time.Now().Add(carrierTimeout); !l.up(); {
		if time.Now().After(deadline) {
			return errNoCarrier
		}
		select {
		case <-time.After(carrierPoll):
		case <-ctx.Done():
			return ctx.Err()
		case <-s.ctx.Done():
			return net.ErrClosed
		}
	}
	return nil
}

func (s *Switcher) toShared(a *attempt) error {
	l := s.direct
	if err := a.commit(l.SecondaryLink, false); err != nil {
		return err
	}
	s.repeatAnnouncement()
	s.drain(l)
	s.end(l, false)
	return nil
}

// drain keeps the direct link open for peers that have missed the announcement, and still send to its hardware
// address.
func (s *Switcher) drain(l *lease) {
	ctx, cancel := context.WithTimeout(s.ctx, l.Drain)
	defer cancel()
	for needed := l.Drain / drainSilenceDivisor; l.Silence() < needed && ctx.Err() == nil; {
		select {
		case <-time.After(needed - l.Silence()):
		case <-ctx.Done():
		}
	}
}

func (s *Switcher) end(l *lease, broken bool) {
	if l.SecondaryLink != nil {
		l.Leave()
	}
	close(l.ended)
	restore := raiseGOMAXPROCS()
	_ = l.Close()
	restore()
	s.server.ReleaseDirect(broken)
	s.direct = nil
}

func (s *Switcher) repeatAnnouncement() {
	for _, delay := range announcementDelays {
		time.AfterFunc(delay, s.stack.Announce)
	}
}

func (l *lease) up() bool {
	carrier, known := l.Link.(driver.Carrier)
	return !known || carrier.Up()
}

// watch brings the stack back to the server if its direct link dies.
func (s *Switcher) watch(l *lease) {
	ticker := time.NewTicker(carrierPoll)
	defer ticker.Stop()
	var cause error
	for cause == nil {
		select {
		case <-l.ended:
			return
		case cause = <-l.Failed():
		case <-ticker.C:
			if !l.up() {
				cause = errNoCarrier
			}
		}
	}
	s.moving.Lock()
	defer s.moving.Unlock()
	if s.direct == l {
		cmp.Or(s.logger, slog.Default()).Warn("duet: the direct link failed; back to the network server", "link", l.Name, "error", cause)
		s.end(l, true)
		s.repeatAnnouncement()
	}
}

func (s *Switcher) reportLoad() {
	ticker := time.NewTicker(vif.LoadInterval)
	defer ticker.Stop()
	for last, lastAt, idle := s.stack.Frames(), time.Now(), true; ; {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		frames, now := s.stack.Frames(), time.Now()
		if frames != last || !idle {
			s.server.ReportLoad(float64(frames-last) / now.Sub(lastAt).Seconds())
		}
		last, lastAt, idle = frames, now, frames == last
	}
}

// Close closes the direct link, if there is one.
func (s *Switcher) Close() {
	s.cancel()
	s.workers.Wait()
	s.moving.Lock()
	defer s.moving.Unlock()
	if s.direct != nil {
		s.end(s.direct, false)
	}
}
