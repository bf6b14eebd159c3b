package finisher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"sync"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// ErrHandOn, as the cause of the end of [Run]'s context, leaves the unfinished streams in Config.Memory.
var ErrHandOn = errors.New("the streams are handed on")

const (
	// resetTimeout is how long peers have to confirm the resets that end a run.
	resetTimeout = 300 * time.Millisecond
	// lastTimeout is how long what Config.Last has sent may wait for a neighbour's address.
	lastTimeout = 50 * time.Millisecond
)

// Config describes the network of the program that has ended. Its functions may be nil.
// They are called on Run's goroutine, and must not block.
type Config struct {
	// Network has the addresses, which are used at once with no check for duplicates.
	Network netconf.Network
	// Role says whose they are. The zero value stands for [tcpip.RoleDedicated].
	Role tcpip.Role
	// Logger is nil for slog.Default().
	Logger *slog.Logger

	// Memory, if set, is where the streams are recorded in turn, so that they can be handed on.
	Memory *connmem.Memory
	// Awaited says that a restart is waiting for the run to end, so peers get only a short time to close their side.
	Awaited bool
	// Stay keeps Run from returning when no stream is left. Changes can bring more.
	Stay bool

	// Solicit asks the host's kernel for a neighbour, if the addresses are its. The answer is a change that calls SetNeighbour.
	Solicit func(netip.Addr)
	// Changes are run on the stack. The frames of each are flushed before the next runs.
	Changes <-chan func(*tcpip.Stack)
	// Ended is called for each stream that has ended, after its last frame has been flushed.
	Ended func(local, remote netip.AddrPort)
	// Last is called once every stream has ended, unless Stay is set. What it sends is flushed.
	Last func(*tcpip.Stack)
}

// Run finishes the streams that are recorded in some sets of descriptors, each from a
// [connmem.Memory]. A flow that is in several is taken from the first. It closes nothing
// that it was given, and returns nil once every stream has ended. TIME-WAIT counts as an end.
//
// If ctx ends with the cause [ErrHandOn], or the link fails, Run returns that error with the
// unfinished streams in Config.Memory. The blobs that they use then last as long as the process.
// After any other end of ctx it resets them, and returns the cause.
//
// A link serves one Run, and must be closed afterwards: a goroutine may still be waiting on it.
// A set that cannot be read does not keep the others from being finished. Run returns its error afterwards.
func Run(ctx context.Context, link nic.Link, config Config, descriptors ...[]int) error {
	l := newLoop(link, config)
	defer l.stop()
	unreadable := l.adopt(descriptors)
	l.start()
	err := l.runUntil(ctx, func() bool { return !config.Stay && l.finished() })
	switch {
	case err == nil:
		return errors.Join(l.runLast(ctx), unreadable)
	case l.linkErr != nil || errors.Is(err, ErrHandOn):
		l.handOn()
	default:
		l.stack.AbortAll()
		_ = l.runBriefly(ctx, resetTimeout, l.finished) // the caller is given the cause in any case
	}
	return err
}

func newLoop(link nic.Link, config Config) *loop {
	l := &loop{config: config, link: link, queues: link.Queues(), epoch: time.Now()}
	stack := tcpip.Config{
		Role: cmp.Or(config.Role, tcpip.RoleDedicated), Observer: l, Memory: config.Memory, AdoptedEnded: l.ended.add, BriefFinWait: config.Awaited,
		Budget: math.MaxInt, // nothing is added to what is adopted, so no stream need make way for another
	}
	_, _ = rand.Read(stack.Seed[:]) // never fails
	l.stack = tcpip.New(stack)
	addressing.Configure(l.stack, config.Network)
	state := l.linkState()
	l.stack.Attach(l.queues[0], state.Info)
	l.stack.SetLinkState(state)
	return l
}

func (l *loop) adopt(descriptors [][]int) (unreadable error) {
	for _, set := range descriptors {
		streams, err := connmem.Read(set, 0)
		unreadable = errors.Join(unreadable, err)
		for _, stream := range streams {
			l.stack.Adopt(stream)
		}
	}
	return unreadable
}

func (l *loop) finished() bool { return l.stack.Stats().Adopted == 0 }

func (l *loop) runLast(ctx context.Context) error {
	if l.config.Last == nil {
		return nil
	}
	before := l.stack.Stats().SentFrames
	l.config.Last(l.stack)
	if l.stack.Stats().SentFrames == before && !l.stack.HasOutput() && !l.stack.Resolving() {
		return nil
	}
	if err := l.runBriefly(ctx, lastTimeout, func() bool { return !l.stack.Resolving() }); l.linkErr != nil {
		return fmt.Errorf("after the last stream: %w", err)
	}
	return nil
}

// runBriefly is runUntil with a timeout. It runs even if ctx has ended.
func (l *loop) runBriefly(ctx context.Context, timeout time.Duration, done func() bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	return l.runUntil(ctx, done)
}

// handedOn keeps the garbage collector from freeing blobs that another process has yet to read.
var handedOn struct {
	sync.Mutex
	blobs []*connmem.Hold
}

func (l *loop) handOn() {
	if l.config.Memory == nil {
		l.stack.DiscardUnloaded()
		return
	}
	l.stack.LoadAdopted()
	handedOn.Lock()
	defer handedOn.Unlock()
	handedOn.blobs = append(handedOn.blobs, l.stack.QueuedBlobs()...)
}
