package switcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/netd/placement"
)

const (
	fakePause = time.Millisecond
	fakeDrain = 800 * time.Millisecond
)

var errFake = errors.New("fake")

// A fakes is a stack, its second link and its server, and notes what is done to them.
type fakes struct {
	acquireErr, joinErr, useErr error
	acquireTakes                time.Duration
	down, talking               atomic.Bool
	frames, announcements       atomic.Uint64
	failed                      chan error
	orders                      chan bool

	mu     sync.Mutex
	events []string
	usedAt time.Time
}

func (w *fakes) note(event ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, fmt.Sprint(event...))
}

// expect checks what has happened since the last call, once all is quiet.
func (w *fakes) expect(t *testing.T, events ...string) {
	t.Helper()
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	require.Equal(t, events, w.events)
	w.events = nil
}

func (w *fakes) Announce()                 { w.announcements.Add(1) }
func (w *fakes) Frames() uint64            { return w.frames.Load() }
func (w *fakes) Failed() <-chan error      { return w.failed }
func (w *fakes) Leave()                    { w.note("leave") }
func (w *fakes) ReleaseDirect(broken bool) { w.note("yield broken=", broken) }
func (w *fakes) SetAuto(on bool) error     { w.note("auto=", on); return nil }
func (w *fakes) ReportLoad(load float64)   { w.note("load=", load) }

func (w *fakes) Join(nic.Link) (SecondaryLink, error) {
	if w.note("join"); w.joinErr != nil {
		return nil, w.joinErr
	}
	return w, nil
}

func (w *fakes) Use(on bool) (time.Duration, error) {
	w.note("use=", on)
	w.usedAt = time.Now()
	return fakePause, w.useErr
}

func (w *fakes) Silence() time.Duration {
	if w.talking.Load() {
		return 0
	}
	return time.Since(w.usedAt)
}

func (w *fakes) Acquire() (*DirectLink, error) {
	w.note("acquire")
	if time.Sleep(w.acquireTakes); w.acquireErr != nil {
		return nil, w.acquireErr
	}
	return &DirectLink{Link: fakeLink{fakes: w}, Name: "fake:0", Drain: fakeDrain}, nil
}

func (w *fakes) ServeOrders(ctx context.Context, move func(bool) (time.Duration, error)) {
	for {
		select {
		case direct := <-w.orders:
			_, err := move(direct)
			w.note("done ", err)
		case <-ctx.Done():
			return
		}
	}
}

type fakeLink struct {
	nic.Link
	fakes *fakes
}

func (l fakeLink) Up() bool     { return !l.fakes.down.Load() }
func (l fakeLink) Close() error { l.fakes.note("close"); return nil }

// inWorld runs a subtest on a fake clock.
func inWorld(t *testing.T, name string, test func(*testing.T, *fakes, *Switcher)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &fakes{failed: make(chan error, 1), orders: make(chan bool)}
			s := Start(Config{Stack: w, Server: w})
			defer s.Close()
			test(t, w, s)
		})
	})
}

func goDirect(t *testing.T, w *fakes, s *Switcher) {
	t.Helper()
	pause, err := s.Switch(t.Context(), true)
	require.NoError(t, err)
	require.Equal(t, fakePause, pause)
	w.expect(t, "acquire", "join", "use=true", "auto=false")
}

func TestSwitch(t *testing.T) {
	for talking, drained := range map[bool]time.Duration{false: fakeDrain / drainSilenceDivisor, true: fakeDrain} {
		inWorld(t, fmt.Sprint("drains, with a peer talking=", talking), func(t *testing.T, w *fakes, s *Switcher) {
			goDirect(t, w, s)
			w.talking.Store(talking)
			began := time.Now()
			_, err := s.Switch(t.Context(), false)
			require.NoError(t, err)
			require.Equal(t, drained, time.Since(began))
			w.expect(t, "use=false", "leave", "close", "yield broken=false", "auto=false")
			time.Sleep(time.Minute)
			require.EqualValues(t, 2*len(announcementDelays), w.announcements.Load())
		})
	}
	inWorld(t, "to where it is", func(t *testing.T, w *fakes, s *Switcher) {
		pause, err := s.Switch(t.Context(), false)
		require.NoError(t, err)
		require.Zero(t, pause)
		w.expect(t, "auto=false")
	})
	inWorld(t, "by order stays auto", func(t *testing.T, w *fakes, _ *Switcher) {
		w.orders <- true
		w.expect(t, "acquire", "join", "use=true", "done <nil>")
	})
	inWorld(t, "waits for the carrier", func(t *testing.T, w *fakes, s *Switcher) {
		w.down.Store(true)
		time.AfterFunc(time.Second, func() { w.down.Store(false) })
		goDirect(t, w, s)
	})
	inWorld(t, "refuses a second at once", func(t *testing.T, w *fakes, s *Switcher) {
		w.acquireTakes = time.Second
		w.orders <- true
		w.expect(t, "acquire")
		_, err := s.Switch(t.Context(), false)
		require.ErrorIs(t, err, ErrBusy)
		time.Sleep(w.acquireTakes)
		w.expect(t, "join", "use=true", "done <nil>")
	})
	inWorld(t, "ends with Close", func(t *testing.T, w *fakes, s *Switcher) {
		goDirect(t, w, s)
		s.Close()
		_, err := s.Switch(t.Context(), true)
		require.ErrorIs(t, err, net.ErrClosed)
		w.expect(t, "leave", "close", "yield broken=false")
	})
}

func TestFailedSwitchUndoesItself(t *testing.T) {
	for name, c := range map[string]struct {
		spoil  func(*fakes)
		err    error
		events []string
	}{
		"no lease":   {func(w *fakes) { w.acquireErr = errFake }, errFake, []string{"acquire"}},
		"no carrier": {func(w *fakes) { w.down.Store(true) }, errNoCarrier, []string{"acquire", "close", "yield broken=true"}},
		"unfit":      {func(w *fakes) { w.joinErr = errFake }, errFake, []string{"acquire", "join", "close", "yield broken=true"}},
		"unusable":   {func(w *fakes) { w.useErr = errFake }, errFake, []string{"acquire", "join", "use=true", "leave", "close", "yield broken=true"}},
	} {
		inWorld(t, name, func(t *testing.T, w *fakes, s *Switcher) {
			c.spoil(w)
			_, err := s.Switch(t.Context(), true)
			require.ErrorIs(t, err, c.err)
			w.expect(t, c.events...)
		})
	}
	inWorld(t, "no way back", func(t *testing.T, w *fakes, s *Switcher) {
		goDirect(t, w, s)
		w.useErr = errFake
		_, err := s.Switch(t.Context(), false)
		require.ErrorIs(t, err, errFake)
		w.expect(t, "use=false")
	})
}

func TestSwitchHeedsItsContext(t *testing.T) {
	const limit = 10 * time.Millisecond
	switchBriefly := func(t *testing.T, s *Switcher, direct bool) error {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		began := time.Now()
		_, err := s.Switch(ctx, direct)
		require.Equal(t, limit, time.Since(began))
		return err
	}
	inWorld(t, "a late lease is given back unused", func(t *testing.T, w *fakes, s *Switcher) {
		w.acquireTakes = time.Minute
		require.ErrorIs(t, switchBriefly(t, s, true), context.DeadlineExceeded)
		time.Sleep(w.acquireTakes)
		w.expect(t, "acquire", "join", "leave", "close", "yield broken=false")
	})
	inWorld(t, "the drain outlasts it", func(t *testing.T, w *fakes, s *Switcher) {
		goDirect(t, w, s)
		require.NoError(t, switchBriefly(t, s, false))
		w.expect(t, "use=false")
		time.Sleep(fakeDrain)
		w.expect(t, "leave", "close", "yield broken=false", "auto=false")
	})
}

func TestFailBack(t *testing.T) {
	for name, fault := range map[string]func(*fakes){
		"an error":       func(w *fakes) { w.failed <- errFake },
		"a lost carrier": func(w *fakes) { w.down.Store(true) },
	} {
		inWorld(t, name, func(t *testing.T, w *fakes, s *Switcher) {
			goDirect(t, w, s)
			fault(w)
			time.Sleep(carrierPoll)
			w.expect(t, "leave", "close", "yield broken=true")
			w.down.Store(false)
			goDirect(t, w, s)
		})
	}
}

func TestLoadIsReported(t *testing.T) {
	inWorld(t, "until it has fallen to nothing", func(t *testing.T, w *fakes, _ *Switcher) {
		time.Sleep(time.Second)
		w.expect(t)
		w.frames.Add(500)
		time.Sleep(time.Minute)
		w.expect(t, fmt.Sprint("load=", 500/placement.Interval.Seconds()), "load=0")
	})
}
