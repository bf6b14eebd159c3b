package links

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

var (
	names   = []Name{{"tap", "duet0"}, {"xdp", testnet.ServerDevice}}
	options = driver.Options{Addrs: []netip.Addr{testnet.DuetAddr.Addr()}}
)

// held is a link in a namespace of its own. Runners stay outside it.
type held struct {
	driver.Holder
	name   Name
	device testnet.Device
	wire   nictest.Wire
}

func hold(t testing.TB, name Name) held {
	rig := testrig.Veth(t, testnet.VethOptions{})
	h := held{name: name, device: rig.Server.Namespace.Device(name.Device)}
	err := h.device.Namespace.Do(func() (err error) {
		h.Holder, err = name.Hold(options)
		return err
	})
	if errors.Is(err, errors.ErrUnsupported) {
		testenv.Missing(t, err.Error())
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, h.Close()) })
	h.wire = nictest.PacketWire(t, map[string]testnet.Device{"tap": h.device, "xdp": rig.Client}[name.Kind])
	return h
}

func (h held) tryResume() (nic.Link, error) { return h.name.Resume(h.Handover()) }

func (h held) resume(t *testing.T) nic.Link {
	l, err := h.tryResume()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

// captured returns the numbers of the frames that have reached the wire.
func (h held) captured(t *testing.T) (numbers []int) {
	for {
		frame, err := h.wire.Capture()
		require.NoError(t, err)
		if frame == nil {
			return numbers
		}
		if number, ok := nictest.StreamNumber(frame); ok {
			numbers = append(numbers, number)
		}
	}
}

func forEachKind(t *testing.T, test func(*testing.T, Name)) {
	for _, name := range names {
		t.Run(name.Kind, func(t *testing.T) { test(t, name) })
	}
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(50 * time.Microsecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func frame(number int) []byte { return nictest.StreamFrame(options.Addrs[0], number, 60+number%1400) }

// echo sends back one batch of at most size frames.
func echo(t *testing.T, l nic.Link, size int) int {
	q, batch := l.Queues()[0], make([]nic.Frame, size)
	n, err := q.Receive(batch)
	require.NoError(t, err)
	for _, f := range batch[:n] {
		require.NotZero(t, copy(q.Stage(len(f.Data), nic.Offload{}), f.Data))
	}
	_, err = q.Flush()
	require.NoError(t, err)
	return n
}

// sleepUntilFrameOrError is a loop that only the link wakes.
func sleepUntilFrameOrError(t *testing.T, l nic.Link) error {
	q, done := l.Queues()[0], make(chan error, 1)
	go func() {
		for {
			n, err := q.Receive(make([]nic.Frame, 1))
			if n == 0 && err == nil && q.Arm() {
				err = q.Wait()
			}
			if n > 0 || err != nil {
				done <- err
				return
			}
		}
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(20 * time.Second):
		require.FailNow(t, "the runner slept on")
		return nil
	}
}

func TestCleanHandoversLoseAndRepeatNothing(t *testing.T) {
	const count, window = 5000, 128 // twice round the largest ring
	forEachKind(t, func(t *testing.T, name Name) {
		h := hold(t, name)
		var want, got []int
		inject := func() {
			for n := rand.N(16); n > 0 && len(want) < min(count, len(got)+window); n-- {
				require.NoError(t, h.wire.Inject(frame(len(want))))
				want = append(want, len(want))
			}
		}
		until(t, "the whole stream", func() bool {
			inject()
			l := h.resume(t)
			for range rand.N(4) {
				inject()
				echo(t, l, 1+rand.N(32))
			}
			require.NoError(t, l.Close())
			got = append(got, h.captured(t)...)
			return len(got) >= count
		})
		assert.Zero(t, echo(t, h.resume(t), 1))
		assert.Equal(t, want, append(got, h.captured(t)...))
	})
}

func TestRunnerNeedsNoPrivilege(t *testing.T) {
	forEachKind(t, func(t *testing.T, name Name) {
		if testrig.IsChild(t) {
			require.Equal(t, testrig.Nobody, os.Geteuid())
			l, err := name.Resume(nictest.Inherited(t))
			require.NoError(t, err)
			until(t, "the link to be up", l.(driver.Carrier).Up)
			until(t, "a frame", func() bool { return echo(t, l, 1) == 1 })
			require.NoError(t, l.Close())
			return
		}
		h := hold(t, name)
		require.NoError(t, h.wire.Inject(frame(7)))
		runner := nictest.Runners(t, h.Handover())()
		runner.Args = append(runner.Args, "-test.gocoverdir=") // only root may write to ours
		runner.Env = append(runner.Env, "TMPDIR=/tmp")
		runner.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: testrig.Nobody, Gid: testrig.Nobody}}
		output, err := testrig.Namespace(t).Run(runner)
		require.NoError(t, err, output)
		until(t, "the echo", func() bool { return slices.Equal(h.captured(t), []int{7}) })
	})
}

func TestResumeWhileTheDeviceIsDown(t *testing.T) {
	forEachKind(t, func(t *testing.T, name Name) {
		h := hold(t, name)
		require.NoError(t, h.device.SetUp(false))
		l := h.resume(t)
		assert.False(t, l.(driver.Carrier).Up())
		require.NoError(t, h.device.SetUp(true))
		until(t, "the link to be up", l.(driver.Carrier).Up)
		injected := make(chan struct{})
		go func() {
			defer close(injected)
			for range 50 { // the far end may get its carrier later
				time.Sleep(4 * time.Millisecond)
				assert.NoError(t, h.wire.Inject(frame(0)))
			}
		}()
		assert.NoError(t, sleepUntilFrameOrError(t, l))
		<-injected
	})
}

func TestResumeReportsARemovedDevice(t *testing.T) {
	forEachKind(t, func(t *testing.T, name Name) {
		h := hold(t, name)
		require.NoError(t, h.device.Remove())
		nictest.RequireRefusal(t, unix.ENODEV, "is gone", h.tryResume)
	})
}

func TestHoldersCloseEndsTheRunner(t *testing.T) {
	forEachKind(t, func(t *testing.T, name Name) {
		h := hold(t, name)
		l, kept := h.resume(t), h.Handover()
		for i, fd := range kept.Descriptors {
			own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
			require.NoError(t, err)
			defer unix.Close(own)
			kept.Descriptors[i] = own
		}
		require.NoError(t, h.Close())
		assert.ErrorIs(t, sleepUntilFrameOrError(t, l), unix.ENODEV)
		assert.False(t, l.(driver.Carrier).Up())
		require.NoError(t, l.Close())
		nictest.RequireRefusal(t, unix.ENODEV, "holder has closed it", func() (nic.Link, error) { return name.Resume(kept) })
	})
}

func TestResumeRefusesWrongDescriptors(t *testing.T) {
	forEachKind(t, func(t *testing.T, name Name) {
		good := hold(t, name).Handover()
		fds, reversed := good.Descriptors, slices.Clone(good.Descriptors)
		slices.Reverse(reversed)
		for _, wrong := range [][]int{nil, fds[1:], slices.Concat(fds, fds), slices.Repeat([]int{-1}, len(fds)), reversed} {
			nictest.RequireRefusal(t, unix.EINVAL, "unchanged", func() (nic.Link, error) {
				return name.Resume(driver.Handover{Descriptors: wrong, State: good.State})
			})
		}
	})
}

// FuzzResume flips bits of a good state, which differs from run to run, and resizes it.
func FuzzResume(f *testing.F) {
	links := []held{hold(f, names[0]), hold(f, names[1])}
	for size := range 32 {
		f.Add(append(make([]byte, size), 1), int8(0))
		f.Add([]byte{}, int8(2-size))
	}
	f.Fuzz(func(t *testing.T, flips []byte, growth int8) {
		for _, h := range links {
			good := h.Handover()
			state := make([]byte, max(len(good.State)+int(growth), 0))
			copy(state, good.State)
			for i := range min(len(flips), len(state)) {
				state[i] ^= flips[i]
			}
			for _, name := range names {
				l, err := name.Resume(driver.Handover{Descriptors: good.Descriptors, State: state})
				if name == h.name && bytes.Equal(state, good.State) {
					require.NoError(t, err)
					require.NoError(t, l.Close())
				} else {
					require.ErrorIs(t, err, unix.EINVAL)
				}
			}
		}
	})
}

func BenchmarkResumeAndClose(b *testing.B) {
	for _, name := range names {
		b.Run(name.Kind, func(b *testing.B) {
			h := hold(b, name)
			for b.Loop() {
				l, err := h.tryResume()
				require.NoError(b, err)
				require.NoError(b, l.Close())
			}
		})
	}
}
