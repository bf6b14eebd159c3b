package netd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/netd/internal/orders"
)

const (
	// spareDelay lets a new forwarder catch up before its spare competes for the processor.
	spareDelay    = 10 * time.Millisecond
	firstRetry    = 10 * time.Millisecond
	longestRetry  = time.Second
	maxSpareDelay = 5 * time.Second
)

// A supervisor keeps one forwarder running and a spare ready, and opens the link for them.
type supervisor struct {
	*common
	forwarders  *forwarders
	network     *network
	finishers   *finishers
	setup       *orders.Setup
	programPath string
	upgrades    chan chan<- error // It brings requests from `duet upgrade`.

	restarts, upgraded uint64 // The keeper's lock guards these. Only run's goroutine uses the fields below.

	program       *os.File // It is the latest program file that is known to work.
	active, spare *forwarderProcess
	kept          links.KeptClaim
	cannotHold    bool
	hasHeld       bool
}

// run starts the first forwarder, and sends the outcome on started. It then replaces forwarders until ctx ends.
func (s *supervisor) run(ctx context.Context, started chan<- error) {
	// The kernel sends Pdeathsig when the thread that started a process ends, so this goroutine keeps its thread.
	runtime.LockOSThread()
	defer s.close()
	var err error
	s.program, err = os.Open("/proc/self/exe")
	if err == nil {
		err = s.restart(ctx)
	}
	started <- err
	if err != nil {
		return
	}
	if s.cannotHold {
		s.log.Info("each forwarder will open the link anew, which loses frames but no connection", "link", s.setup.Link.String())
	}
	spareTimer, delay := time.NewTimer(spareDelay), spareDelay
	for ctx.Err() == nil {
		var spareExited <-chan struct{}
		if s.spare != nil {
			spareExited = s.spare.exited
		}
		select {
		case <-ctx.Done():
		case <-spareTimer.C:
			if s.spare == nil {
				s.spare, err = s.forwarders.spawn(s.program)
				if err != nil {
					spareTimer.Reset(maxSpareDelay)
				}
			}
			continue
		case <-spareExited:
			s.spare, delay = nil, min(2*delay, maxSpareDelay)
			spareTimer.Reset(delay)
			continue
		case <-s.active.released:
			s.recover(ctx)
		case done := <-s.upgrades:
			done <- s.upgrade(ctx)
		}
		delay = spareDelay
		spareTimer.Reset(delay)
	}
}

// recover replaces a forwarder that has exited, however long that takes.
func (s *supervisor) recover(ctx context.Context) {
	dead := s.active
	s.retire()
	err := s.restart(ctx)
	<-dead.exited
	if dead.reconfigured {
		s.log.Info("the link is opened again for new settings", "link", s.setup.Link.String(), "cause", dead.failure)
		s.retry(ctx, err)
		return
	}
	s.log.Warn("the forwarder has gone", "pid", dead.cmd.Process.Pid, "cause", dead.failure)
	s.retry(ctx, err)
	s.mu.Lock()
	s.restarts++
	s.mu.Unlock()
}

// retry repeats a restart that has failed with err.
func (s *supervisor) retry(ctx context.Context, err error) {
	var reported string
	for delay := firstRetry; err != nil && ctx.Err() == nil; delay = min(2*delay, longestRetry) {
		if err.Error() != reported {
			reported = err.Error()
			s.log.Error("cannot forward; trying again", "cause", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(delay):
			err = s.restart(ctx)
		}
	}
}

// retire forgets the active forwarder, which has exited. If the link was the cause, it closes the link too.
func (s *supervisor) retire() {
	s.mu.Lock()
	s.forwarders.activePID = 0
	s.mu.Unlock()
	if s.active.reconfigured {
		s.kept.Keep(s.forwarders.holder)
	}
	if s.active.linkFailed {
		s.releaseLink()
	}
	s.active = nil
}

// restart makes the spare the active forwarder, or else a new process.
func (s *supervisor) restart(ctx context.Context) (err error) {
	if err := s.holdLink(); err != nil {
		return err
	}
	next := s.spare
	s.spare = nil
	if next == nil {
		if next, err = s.forwarders.spawn(s.program); err != nil {
			return err
		}
	} else if s.cannotHold {
		// The next spare is started now, because both it and the new forwarder will mostly be waiting. If this fails,
		// run tries again.
		s.spare, _ = s.forwarders.spawn(s.program)
	}
	return s.promote(ctx, next)
}

func (s *supervisor) promote(ctx context.Context, c *forwarderProcess) error {
	s.active = c
	s.forwarders.enqueue(c, orders.Order{Run: &orders.Run{}})
	select {
	case info := <-c.running:
		s.forwarders.setActive(c, info)
		return nil
	case <-c.exited:
		s.retire()
		return c.failure
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stop ends the active forwarder between two turns. One that does not answer is killed by the heartbeat.
func (s *supervisor) stop() {
	s.forwarders.enqueue(s.active, orders.Order{Stop: true})
	<-s.active.released
	s.retire()
}

// upgrade starts the new program beside the old, so that the link is idle only while it changes hands.
func (s *supervisor) upgrade(ctx context.Context) error {
	program, err := os.Open(s.programPath)
	if err != nil {
		return fmt.Errorf("%w; put the new program there, and until then the old one carries on", err)
	}
	if err := s.changeTo(ctx, program); err != nil {
		_ = program.Close()
		s.log.Error("the upgrade failed", "cause", err)
		return fmt.Errorf("the new forwarder failed to start (%w); the old one carries on", err)
	}
	_ = s.program.Close()
	s.program = program
	if s.spare != nil {
		s.spare.kill()
		s.spare = nil
	}
	s.mu.Lock()
	s.upgraded++
	s.mu.Unlock()
	s.log.Info("upgraded", "forwarder_pid", s.active.cmd.Process.Pid)
	return nil
}

func (s *supervisor) changeTo(ctx context.Context, program *os.File) error {
	candidate, err := s.forwarders.spawn(program)
	if err != nil {
		return err
	}
	for ready := false; !ready; {
		select {
		case <-candidate.ready:
			ready = true
		case <-candidate.exited:
			return candidate.failure
		case <-ctx.Done():
			return ctx.Err()
		case <-s.active.exited:
			s.recover(ctx)
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	s.stop()
	if err = s.holdLink(); err == nil {
		err = s.promote(ctx, candidate)
	}
	if err != nil && ctx.Err() == nil {
		candidate.kill()
		s.retry(ctx, s.restart(ctx))
	}
	return err
}

// holdLink opens the link in the keeper, where its kind allows that.
func (s *supervisor) holdLink() error {
	if s.forwarders.holder != nil || s.cannotHold {
		return nil
	}
	s.mu.Lock()
	options := s.setup.LinkOptions(s.network.current)
	s.mu.Unlock()
	hold := s.setup.Link.Hold
	if !s.hasHeld { // This is done only once, because later on programs have the ports that a dead program's streams might need.
		hold, s.hasHeld = s.finishers.holdAsSuccessor, true
	}
	holder, err := hold(s.kept.Apply(options))
	if errors.Is(err, errors.ErrUnsupported) && s.network.hostShare != nil {
		return fmt.Errorf("--addr host needs a link that the keeper can hold (%w); use Linux 6.4 or later, or give fixed addresses", err)
	}
	s.cannotHold = errors.Is(err, errors.ErrUnsupported)
	if s.cannotHold {
		return nil
	}
	if err != nil {
		return err
	}
	s.kept.Drop()
	s.mu.Lock()
	s.forwarders.holder = holder
	err = s.network.useLink(holder)
	s.mu.Unlock()
	if err != nil {
		s.releaseLink()
	}
	return err
}

func (s *supervisor) releaseLink() {
	s.mu.Lock()
	holder := s.forwarders.holder
	s.forwarders.holder = nil
	s.network.dropLink()
	s.mu.Unlock()
	if holder != nil {
		_ = holder.Close()
	}
}

func (s *supervisor) close() {
	if last := s.active; last != nil {
		s.stop()
		<-last.exited
	}
	s.mu.Lock()
	var others []*forwarderProcess
	for c := range s.forwarders.processes {
		others = append(others, c)
	}
	s.mu.Unlock()
	for _, c := range others {
		c.kill()
		<-c.exited
	}
	s.releaseLink()
	s.kept.Abandon(s.setup.Link)
	_ = s.program.Close()
}

// programPath returns where an upgrade looks for the new program. That is the path by which netd was started, so an
// upgrade may consist of changing a symbolic link.
func programPath() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		found, _ := os.Stat(path)
		if self, err := os.Stat("/proc/self/exe"); err == nil && os.SameFile(found, self) {
			return filepath.Abs(path)
		}
	}
	return os.Executable()
}
