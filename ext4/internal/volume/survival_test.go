package volume

import (
	"bytes"
	"flag"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/ext4/internal/redo"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

var deathsFlag = flag.Int("deaths", 100, "deaths of the program to simulate")

// A death is what a program leaves behind when it dies.
type death struct {
	cut
	log []byte
}

func (d death) finish() error {
	return Finish(d.disk, io.NewSectionReader(bytes.NewReader(d.log), 0, int64(len(d.log))))
}

func mountWithLog(t *testing.T, r recipe, logsLargeWrites bool) fixture {
	return mount(t, r.disk(t), Options{CacheBytes: 1, Survival: &Survival{Log: make([]byte, redo.MinSize), LogsLargeWrites: logsLargeWrites}})
}

func (f fixture) die(after, before int) death {
	return death{cut{f.dev.Clone(), after, before}, bytes.Clone(f.survival.Log)}
}

// withAllDurable returns the workload as it would be if it had synced after a call.
func (w *workload) withAllDurable(call int) *workload {
	synced := *w
	synced.history = slices.Clone(w.history)
	s := &synced.history[call]
	s.durable, s.files = call, maps.Clone(s.files)
	for n, file := range s.files {
		file.durable = call
		s.files[n] = file
	}
	return &synced
}

func TestFinishKeepsEveryCallThatHasReturned(t *testing.T) {
	t.Parallel()
	recipes := []recipe{small1K, small4K, {2 * mib, "-b 1024 -N 64"}, {4 * mib, "-b 1024 -g 512 -O ^metadata_csum,uninit_bg,^64bit"}}
	done := 0
	for seed := *firstSeed; done < *deathsFlag; seed++ {
		w := newWorkload(mountWithLog(t, recipes[seed%uint64(len(recipes))], seed%5 == 0), seed)
		if seed%3 == 0 {
			w.startDataJournal()
		}
		var mu sync.Mutex
		var deaths []death
		var calls int
		random, stamp := rand.New(rand.NewPCG(seed, 4)), w.disk.BeforeWrite
		w.disk.BeforeWrite = func(p []byte, block uint64) {
			mu.Lock()
			defer mu.Unlock()
			stamp(p, block)
		}
		w.dev.SetHook(func(op faultdisk.Op, _ int64, _ int) error {
			mu.Lock()
			defer mu.Unlock()
			if op != faultdisk.Read && random.IntN(50) == 0 {
				deaths = append(deaths, w.die(calls, calls+1))
			}
			return nil
		})
		for range 20 + w.random.IntN(500) {
			w.call()
			mu.Lock()
			calls++
			if random.IntN(40) == 0 {
				deaths = append(deaths, w.die(calls, calls))
			}
			mu.Unlock()
		}
		require.NoError(t, w.Close())

		for _, d := range deaths {
			done++
			cuts := cutAtRandom(d.disk, uint64(done), 20, new(atomic.Int64))
			require.NoError(t, d.finish(), "seed %d", seed)
			for _, c := range cuts() { // a power cut during Finish must still lose nothing that was synced
				f := mount(t, c.disk, Options{ReadOnly: true})
				w.survived(f, d.cut)
				require.NoError(t, f.Close())
			}
			f := mount(t, d.disk, Options{ReadOnly: true})
			w.withAllDurable(d.after).survived(f, d.cut)
			require.NoError(t, f.Close())
			if done%*fsckEvery == 0 {
				e2fs.Check(t, d.disk)
			}
		}
	}
	t.Logf("%d deaths", done)
}

// Data journaling leaves a block in the journal, and a large write then changes it in its place.
func TestFinishDoesNotUndoALargeWrite(t *testing.T) {
	f := mountWithLog(t, small4K, false)
	n := f.create("file", noise(1, 128*kib))
	f.startDataJournal()
	f.put(n, noise(2, 8*kib), 0)
	require.NoError(t, f.Sync())
	f.put(n, noise(3, 100), 20*kib)
	want := noise(4, 128*kib)
	f.put(n, want, 0)
	attr, d := f.attrOf(n), f.die(0, 0)
	require.NoError(t, d.finish())
	after := mount(t, d.disk, Options{})
	after.holds(n, want)
	require.Equal(t, attr, after.attrOf(n))
}

func TestFullLogIsCommitted(t *testing.T) {
	f := mountWithLog(t, recipe{32 * mib, "-b 4096"}, true)
	want := noise(1, redo.MinSize+mib)
	n := f.create("file", want)
	require.False(t, f.cache.Redo.Overflowed())
	d := f.die(0, 0)
	require.NoError(t, d.finish())
	mount(t, d.disk, Options{}).holds(n, want)
}

func TestLogGoesOnAfterAStepThatOverflowsIt(t *testing.T) {
	f := mountWithLog(t, small4K, false)
	before := f.create("before", []byte("one"))
	var deaths []death
	f.mu.Lock()
	err := f.updateUnlocking(func() error {
		deaths = append(deaths, f.die(0, 0))
		f.cache.Redo.Contents(make([]byte, redo.MinSize), 0, false, false)
		_, err := f.loadToModify(before.Ino)
		return err
	})
	f.mu.Unlock()
	require.NoError(t, err)
	require.Len(t, deaths, 2, "the earlier steps are committed before the log gives them up")

	var after Node
	require.Zero(t, f.cost(func() { after = f.create("after", []byte("two")) }).Flushes)
	last := f.die(0, 0)
	for _, d := range append(deaths, last) {
		require.NoError(t, d.finish())
		mount(t, d.disk, Options{ReadOnly: true}).holds(before, []byte("one"))
	}
	mount(t, last.disk, Options{ReadOnly: true}).holds(after, []byte("two"))
	e2fs.Check(t, last.disk)
}

func TestFinishLeavesAVolumeThatAnotherHasOpened(t *testing.T) {
	for _, committed := range []bool{false, true} {
		f := mountWithLog(t, small1K, false)
		f.create("first", nil)
		if committed {
			require.NoError(t, f.Sync())
		}
		f.create("second", nil)
		d := f.die(0, 0)
		other := mount(t, d.disk, Options{})
		if !committed { // otherwise its replay of the journal shows
			other.create("other", nil)
			require.NoError(t, other.Sync())
		}
		writes := d.disk.Counts().Writes
		require.ErrorIs(t, d.finish(), redo.ErrOvertaken)
		require.Equal(t, writes, d.disk.Counts().Writes)
	}
}
