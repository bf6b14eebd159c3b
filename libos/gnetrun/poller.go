package gnetrun

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/panjf2000/gnet/v2"
)

// A Poller is a source of work beside the network, such as a queue of package nvme.
type Poller interface {
	// Poll does the work that is ready, without blocking, and reports whether there was any.
	Poll() (worked bool)
	// Arm asks that Wait return once Poll has work. It reports false if Poll has some already.
	Arm() bool
	// Wait blocks until an Arm has fired. It runs on a goroutine of its own.
	Wait() error
}

// AddPoller has a loop, as from gnet.Conn.EventLoop, poll p on every turn, so
// that a request can go from the link to a drive and back on one core. Poll and
// Arm run as that loop's handlers do, and may use its connections. A loop with
// nothing to do arms its pollers and sleeps.
//
// Polling ends when the server stops, or soon after Wait has failed. One of
// Duet's loops takes up to 64 pollers.
func AddPoller(loop gnet.EventLoop, p Poller) error {
	if l, ours := loop.(*eventLoop); ours {
		return l.loop.AddPoller(serialPoller{p, l})
	}
	return pollOnKernel(loop, p)
}

// A serialPoller runs a Poller under the rules for handlers: never beside one unless gnet's options allow it,
// and not once the server is stopping.
type serialPoller struct {
	poller Poller
	loop   *eventLoop
}

func (s serialPoller) Poll() bool {
	s.loop.enter()
	defer s.loop.leave()
	return !s.loop.service.stopping.Load() && s.poller.Poll()
}

func (s serialPoller) Arm() bool {
	s.loop.enter()
	defer s.loop.leave()
	return s.loop.service.stopping.Load() || s.poller.Arm()
}

func (s serialPoller) Wait() error {
	if s.loop.service.stopping.Load() {
		return net.ErrClosed
	}
	return s.poller.Wait()
}

// pollOnKernel has gnet's own loop, which cannot poll, called whenever there is work.
func pollOnKernel(loop gnet.EventLoop, p Poller) error {
	var ended atomic.Bool
	var turn gnet.RunnableFunc
	turn = func(ctx context.Context) error {
		if !ended.Load() && (p.Poll() || !p.Arm()) {
			_ = loop.Execute(ctx, turn) // fails only once the server is stopping
		}
		return nil
	}
	ctx := context.Background()
	err := loop.Execute(ctx, turn)
	if err == nil {
		go func() {
			defer ended.Store(true)
			for p.Wait() == nil && loop.Execute(ctx, turn) == nil {
				continue
			}
		}()
	}
	return err
}
