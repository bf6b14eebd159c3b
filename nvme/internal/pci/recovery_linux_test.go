package pci

import (
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

func TestScheduleFitsTheTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{50 * time.Millisecond, time.Second, 30 * time.Second, time.Hour} {
		plan := scheduleFor(timeout)
		assert.IsIncreasing(t, []time.Duration{plan.tick, plan.abort, plan.reset, plan.expire, plan.expire + 2*plan.tick, timeout})
	}
}

func TestLostInterruptCostsOnlyATick(t *testing.T) {
	m := NewModel(t, diskSize, 9)
	m.losesInterrupts, m.onIO = true, first(1, fate{hold: true})
	r := newRig(t, m, calm)
	r.q.Submit([]block.Command{r.write(0)})
	require.True(t, r.q.Arm())
	m.with(m.finishHeld)
	watchdog := time.AfterFunc(testLimit, func() { _ = r.q.Close() })
	defer watchdog.Stop()
	require.NoError(t, r.q.Wait())
	require.Equal(t, map[uint64]error{0: nil}, r.gather(1))
}

func TestSlowCallerIsNoTimeout(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), schedule{tick: time.Millisecond})
	r.q.Submit([]block.Command{r.write(0)})
	q := r.d.queues[0]
	require.Eventually(t, func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return !q.watched
	}, testLimit, time.Millisecond, "the supervisor goes back to sleep")
	require.Equal(t, map[uint64]error{0: nil}, r.gather(1))
	require.Equal(t, [2]int{0, 1}, peek(r.m, func() [2]int { return [2]int{r.m.aborts, r.m.starts} }))
}

func TestLostCommandIsAbortedAndSentAgain(t *testing.T) {
	m := NewModel(t, diskSize, 9)
	m.onIO = first(1, fate{hold: true})
	r := newRig(t, m, schedule{tick: time.Millisecond, abort: soon, reset: never, expire: never}).another()
	require.NoError(t, r.do(r.write(3)))
	r.requireWritten(3)
	require.Equal(t, [2]int{1, 1}, peek(m, func() [2]int { return [2]int{m.aborts, m.starts} }))
}

func TestResetSendsEveryQueuesCommandsAgain(t *testing.T) {
	for name, c := range map[string]struct {
		fault          func(*Model)
		plan           schedule
		functionResets int
	}{
		"abort is ignored": {
			fault: func(m *Model) { m.ignoresAbort = true },
			plan:  schedule{tick: time.Millisecond, abort: soon, reset: 2 * soon, expire: never},
		},
		"abort is lost": {
			fault: func(m *Model) { m.onAdmin = first(1, fate{hold: true}) },
			plan:  schedule{tick: time.Millisecond, abort: soon, reset: 2 * soon, expire: never},
		},
		"fatal status":    {fault: func(m *Model) { m.fatal = true }, plan: calm},
		"it reset itself": {fault: func(m *Model) { m.registers[0x14] = 0; m.stop() }, plan: calm},
		"it will not stop": {
			fault: func(m *Model) { m.fatal, m.stuck = true, true }, plan: calm, functionResets: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := NewModel(t, diskSize, 9)
			a := newRig(t, m, c.plan)
			b := a.another()
			m.with(func() {
				c.fault(m)
				m.onIO = func(spec.Command) fate { return fate{hold: m.starts == 1} }
			})
			a.q.Submit([]block.Command{a.write(0), a.write(1)})
			b.q.Submit([]block.Command{b.write(2)})
			require.Equal(t, map[uint64]error{0: nil, 1: nil}, a.gather(2))
			require.Equal(t, map[uint64]error{2: nil}, b.gather(1))
			for n := range 3 {
				a.requireWritten(n)
			}
			require.NoError(t, a.d.Close())
			require.Equal(t, [3]int{2, c.functionResets, 1}, [3]int{m.starts, m.resets, m.shutdowns})
		})
	}
}

func TestExpiredCommandsDataIsLeftAlone(t *testing.T) {
	for name, plan := range map[string]schedule{
		"with no reset":  {tick: time.Millisecond, abort: never, reset: never, expire: soon},
		"during a reset": {tick: time.Millisecond, abort: soon, reset: 2 * soon, expire: 20 * soon},
	} {
		t.Run(name, func(t *testing.T) {
			m := NewModel(t, diskSize, 9)
			r := newRig(t, m, plan)
			m.with(func() {
				m.stuck, m.ignoresAbort = true, true
				m.onIO = func(spec.Command) fate { return fate{hold: true} }
			})
			read := r.write(0)
			read.Op = block.Read
			require.ErrorIs(t, r.do(read), os.ErrDeadlineExceeded)
			m.with(func() {
				m.finishHeld()
				m.onIO = nil
			})
			require.EqualValues(t, 1, read.Data[0], "the controller wrote to the buffer of a command that had ended")

			_, err := r.d.Health() // waits for the reset
			require.NoError(t, err)
			require.NoError(t, r.do(r.write(1)))
			r.requireWritten(1)
		})
	}
}

func TestCommandsExpireWhileTheKernelResets(t *testing.T) {
	m := NewModel(t, diskSize, 9)
	m.slowReset.Add(1)
	defer m.slowReset.Done()
	r := newRig(t, m, schedule{tick: time.Millisecond, abort: never, reset: never, expire: 200 * soon})
	m.with(func() { m.fatal, m.stuck = true, true })
	for range 3 { // these outlast the half second that the controller has to stop
		require.ErrorIs(t, r.do(r.write(0)), os.ErrDeadlineExceeded)
	}
}

func TestLostControllerFailsEverything(t *testing.T) {
	for cause, fault := range map[string]func(*Model){
		"as if it had been removed": func(m *Model) { m.gone = true },
		"cycle the drive's power":   func(m *Model) { m.fatal, m.stuck, m.unresettable = true, true, true },
		"size or format":            func(m *Model) { m.fatal, m.disks[1].shift = true, 12 },
		"1 of its 2 queues":         func(m *Model) { m.fatal, m.queues = true, 1 },
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t, NewModel(t, diskSize, 9), calm)
			r.m.with(func() { fault(r.m) })
			during, after := r.do(r.write(0)), r.do(r.write(0))
			_, health := r.d.Health()
			for _, err := range []error{during, after, health, r.d.Close()} {
				require.ErrorContains(t, err, cause)
				require.ErrorIs(t, err, block.StatusHostPath)
				require.ErrorIs(t, err, syscall.EIO)
			}
			require.True(t, r.m.closed)
			require.Empty(t, r.m.io)
		})
	}
}

func TestLostHealthRequestResetsTheController(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), schedule{tick: time.Millisecond, abort: soon, reset: never, expire: never})
	r.m.with(func() { r.m.onAdmin = first(1, fate{hold: true}) })
	_, err := r.d.Health()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	r.eventually("a reset", func() bool { return r.m.starts == 2 })
	health, err := r.d.Health()
	require.NoError(t, err)
	require.Equal(t, 37, health.Celsius)
}

// Two queues work at once, each checking its own pages, while the controller loses commands and crashes.
func TestWorkloadOutlivesFaults(t *testing.T) {
	m := NewModel(t, diskSize, 9)
	faults := rand.New(rand.NewPCG(1, 2))
	m.onIO = func(spec.Command) fate {
		switch faults.IntN(150) {
		case 0:
			m.fatal = true
		case 1:
			m.ignoresAbort = !m.ignoresAbort
		case 2:
			return fate{hold: true}
		}
		return fate{hold: m.fatal}
	}
	// Only a crash or expiry frees a command that is lost again after its reset.
	one := newRig(t, m, schedule{tick: time.Millisecond, abort: soon, reset: 2 * soon, expire: time.Second})
	t.Run("queues", func(t *testing.T) {
		for i, r := range []*rig{one, one.another()} {
			t.Run("", func(t *testing.T) {
				t.Parallel()
				r.T = t
				r.checkPages(i*testConfig.Depth, 60)
			})
		}
	})
	require.Greater(t, peek(m, func() int { return m.starts }), 1)
}

func (r *rig) checkPages(firstPage, rounds int) {
	batch := make([]block.Command, testConfig.Depth)
	for round := range rounds {
		for i := range batch {
			batch[i] = r.write(firstPage + i)
			batch[i].Tag, batch[i].Data[0] = uint64(i), byte(round)
		}
		r.q.Submit(batch)
		written := r.gather(len(batch))
		for i := range batch {
			batch[i].Op, batch[i].Data[0] = block.Read, 0xff
		}
		r.q.Submit(batch)
		for tag, err := range r.gather(len(batch)) {
			if err == nil && written[tag] == nil {
				require.EqualValues(r, round, batch[tag].Data[0])
			} else {
				require.Subset(r, []error{nil, block.StatusTimeout}, []error{err, written[tag]})
			}
		}
	}
}

// crashAndLoseCache is for a disk of which nothing has been flushed.
func (m *Model) crashAndLoseCache() {
	m.fatal = true
	clear(m.disks[1].bytes)
}

func TestUnflushedWritesSurviveAResetThatLosesTheCache(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), calm)
	data := r.d.Memory()[:5*4096+512]
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	want := slices.Clone(data)
	require.NoError(t, r.do(block.Command{Op: block.Write, Data: data}))
	require.NoError(t, r.do(block.Command{Op: block.WriteZeroes, Offset: 512, Length: 512}))
	require.NoError(t, r.do(block.Command{Op: block.Discard, Offset: 1 << 20, Length: 512}))
	clear(want[512:1024])
	clear(data)
	r.m.with(func() {
		r.m.crashAndLoseCache()
		r.m.onIO = first(3, fate{status: spec.FieldOf(block.StatusNamespaceNotReady)})
	})
	require.NoError(t, r.do(block.Command{Op: block.Read, Data: data}))
	require.True(t, slices.Equal(want, data))
	require.NoError(t, r.do(block.Command{Op: block.Flush}))
}

func TestCloseReplaysToADriveThatCrashedWhileIdle(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), calm)
	require.NoError(t, r.do(r.write(0)))
	r.m.with(r.m.crashAndLoseCache)
	require.NoError(t, r.d.Close())
	require.EqualValues(t, 1, r.m.disks[1].bytes[0])
}

func TestRefusedReplayFailsEveryFlush(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), calm)
	require.NoError(t, r.do(r.write(0)))
	r.m.with(func() {
		r.m.crashAndLoseCache()
		r.m.onIO = first(1, fate{status: spec.FieldOf(block.StatusWriteFault)})
	})
	for range 2 {
		err := r.do(block.Command{Op: block.Flush})
		require.ErrorIs(t, err, block.ErrWritesLost)
		require.NotErrorIs(t, err, syscall.ETIMEDOUT)
	}
}

func TestMoreWritesThanTheLogHolds(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), blind)
	batch := make([]block.Command, testConfig.Depth)
	for i := range batch {
		batch[i] = block.Command{Op: block.Write, Offset: int64(i) << 19, Data: r.d.Memory()[:1<<19], Tag: uint64(i)}
	}
	const rounds = 12 // of 4 MiB
	for range rounds {
		r.q.Submit(batch)
		for _, err := range r.gather(len(batch)) {
			require.NoError(t, err)
		}
	}
	flushes := len(r.m.io) - rounds*len(batch)
	require.True(t, flushes >= 1 && flushes <= 3, "%d flushes", flushes)
}

func TestDriveThatWasAwayWorksAgain(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), calm)
	require.NoError(t, r.do(r.write(0)))
	r.m.with(func() { r.m.gone = true })
	for range 3 {
		require.ErrorIs(t, r.do(r.write(1)), syscall.ETIMEDOUT)
	}
	r.m.with(func() {
		r.m.gone = false
		r.m.crashAndLoseCache()
	})
	for deadline := time.Now().Add(testLimit); r.do(block.Command{Op: block.Flush}) != nil; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the drive stays away")
	}
	r.requireWritten(0)
}
