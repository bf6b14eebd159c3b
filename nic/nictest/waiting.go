package nictest

import (
	"net"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

// background runs step on another goroutine.
func background(step func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- step() }()
	return done
}

func (f *fixture) await(what string, done <-chan error) error {
	f.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		require.FailNow(f, "gave up waiting for "+what)
		return nil
	}
}

// sleepUntilFrame carries on from a Receive that found nothing, as a loop would.
func (f *fixture) sleepUntilFrame() []byte {
	f.Helper()
	var got []nic.Frame
	f.until("a frame", func() bool {
		if f.queue.Arm() {
			require.NoError(f, f.await("Wait to return", background(f.queue.Wait)))
		}
		got = f.poll(f.queue, window)
		return len(got) > 0
	})
	return got[0].Data
}

// The frame comes before Arm, or at about the same time, or during Wait.
func testNoLostWakeUp(f *fixture) {
	for round := range 300 {
		require.Empty(f, f.poll(f.queue, window))
		want := f.inbound(0, round, minFrame)
		injected := background(func() error {
			if round%10 == 1 {
				time.Sleep(time.Millisecond)
			}
			return f.Wire.Inject(want)
		})
		if round%3 == 0 {
			require.NoError(f, <-injected)
		}
		require.Equal(f, want, f.sleepUntilFrame())
		if round%3 != 0 {
			require.NoError(f, <-injected)
		}
	}
}

// One goroutine waits while another goes on using the queue, and arms it again.
func testArmDuringWait(f *fixture) {
	arm := func() bool { return len(f.poll(f.queue, window)) == 0 && f.queue.Arm() }
	for round := range 20 {
		f.until("Arm to agree", arm)
		woken := background(f.queue.Wait)
		f.exchange(minFrame)
		f.until("Arm to agree again", arm)
		want := f.inbound(0, round, minFrame)
		f.inject(want)
		require.NoError(f, f.await("Wait to return", woken))
		f.same([][]byte{want}, f.receive(1, window))
	}
}

// Wait may return early, or poll on a timer, but must not make its loop spin.
func testIdleWaitSleeps(f *fixture) {
	f.exchange(minFrame)
	want := f.inbound(0, 0, minFrame)
	injected := background(func() error {
		time.Sleep(100 * time.Millisecond)
		return f.Wire.Inject(want)
	})
	start, turns := time.Now(), 0
	for ; len(f.poll(f.queue, window)) == 0; turns++ {
		require.Less(f, time.Since(start), patience)
		if f.queue.Arm() {
			require.NoError(f, f.await("Wait to return", background(f.queue.Wait)))
		}
	}
	require.NoError(f, <-injected)
	assert.Less(f, turns, 100+int(time.Since(start)/(50*time.Microsecond)), "turns while idle")
}

func testCloseEndsWait(f *fixture) {
	queues := f.Link.Queues()
	var ended []<-chan error
	for _, q := range queues {
		f.until("Arm to agree", func() bool { return len(f.poll(q, window)) == 0 && q.Arm() })
		ended = append(ended, background(func() (err error) {
			for deadline := time.Now().Add(patience); err == nil && time.Now().Before(deadline); {
				err = q.Wait()
			}
			return err
		}))
	}
	time.Sleep(settle)
	require.NoError(f, f.closeLink())
	for i, q := range queues {
		assert.ErrorIs(f, f.await("Wait to end", ended[i]), net.ErrClosed)
		assert.ErrorIs(f, f.await("a later Wait to end", background(q.Wait)), net.ErrClosed)
	}
}
