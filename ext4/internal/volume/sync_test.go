package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4/internal/commit"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

// cost counts the device calls of work.
func (f fixture) cost(work func()) faultdisk.Counts {
	before := f.dev.Counts()
	work()
	after := f.dev.Counts()
	return faultdisk.Counts{Reads: after.Reads - before.Reads, Writes: after.Writes - before.Writes, Flushes: after.Flushes - before.Flushes}
}

func TestDeviceCalls(t *testing.T) {
	f := fresh(t, small4K)
	n := f.create("file", nil)
	for i := range 16 { // past the start of the journal, which mke2fs leaves in pieces
		f.put(n, noise(1, 4*kib), int64(i)*4*kib)
		require.NoError(t, f.Sync())
	}
	require.Equal(t, faultdisk.Counts{}, f.cost(func() { require.NoError(t, f.SyncNode(n)) }), "nothing to sync")
	require.Equal(t, faultdisk.Counts{Writes: 3, Flushes: 2}, f.cost(func() {
		f.put(n, noise(2, 100), 64*kib)
		require.NoError(t, f.SyncData(n))
	}), "an append: the data, the log, the commit block")
	require.Equal(t, faultdisk.Counts{Writes: 1, Flushes: 1}, f.cost(func() {
		f.put(n, noise(3, 50), 64*kib)
		require.NoError(t, f.SyncData(n))
	}), "an overwrite")

	large, data := f.create("large", nil), noise(4, 2*mib)
	require.Equal(t, faultdisk.Counts{Writes: 2}, f.cost(func() {
		f.put(large, data[:mib], 0)
		f.put(large, data[mib:], mib)
	}), "large writes")
	require.Equal(t, faultdisk.Counts{Reads: len(data) / maxFill}, f.cost(func() { f.holds(large, data) }), "a large read")
	require.Zero(t, f.cost(func() { f.holds(large, data) }), "the cache")
	f.finish()
}

func TestSyncOnASharedDeviceCostsOneMoreRead(t *testing.T) {
	d := small4K.disk(t)
	v, err := openWithoutTimer(struct{ Device }{d}, Options{})
	require.NoError(t, err)
	f := fixture{v, t, d}
	n := f.create("file", noise(1, 100))
	require.NoError(t, f.Sync())
	f.put(n, noise(2, 100), 0)
	require.NoError(t, f.data.Writeback())
	require.Equal(t, faultdisk.Counts{Reads: 1, Flushes: 1}, f.cost(func() { require.NoError(t, f.SyncData(n)) }))
	f.finish()
}

func TestDataJournal(t *testing.T) {
	f := fresh(t, small4K)
	n, want := f.create("log", nil), []byte(nil)
	write := func(off int, p []byte) {
		f.put(n, p, int64(off))
		require.NoError(t, f.SyncData(n))
		want = resized(want, max(len(want), off+len(p)))
		copy(want[off:], p)
	}
	survives := func() {
		mount(t, f.dev.Crash(1), Options{}).holds(n, want)
		mount(t, replayedByE2fsck(t, f.dev.Crash(2)), Options{}).holds(n, want)
	}
	for i := range commit.SmallCommitsForDataJournal + 2 {
		write(len(want), noise(uint64(i), 3000))
	}
	require.Equal(t, faultdisk.Counts{Writes: 1, Flushes: 1}, f.cost(func() { write(len(want), noise(1, 9000)) }))
	write(len(want), []byte(strings.Repeat(journalMagic, 2*kib)))
	survives()
	write(len(want)-5000, noise(2, 100)) // over a block that is in the log
	survives()
	write(len(want), noise(3, 100*kib))
	require.NoError(t, f.data.Writeback())
	write(0, noise(4, len(want))) // past the cache
	survives()

	write(len(want), noise(5, 9000))
	freed := f.mapping(n, f.geo.BlockOf(int64(len(want)-1))).Start
	f.setSize(n, 0)
	require.NoError(t, f.Sync())
	f.alloc.Cursor, want = freed, nil
	write(0, noise(6, 64*kib))
	require.Equal(t, freed, f.mapping(n, 0).Start)
	survives()
	f.finish()
}

func TestChangesAreCommittedUnasked(t *testing.T) {
	f := mountWithTimer(t, small1K.disk(t), Options{})
	n := f.create("file", []byte("data"))
	f.mu.Lock()
	if f.timer != nil {
		f.timer.Reset(0)
	}
	f.mu.Unlock()
	require.Eventually(t, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.timer == nil && f.calls == 0
	}, time.Minute, time.Millisecond, "an idle volume has no timer")
	mount(t, f.dev.Crash(1), Options{}).holds(n, []byte("data"))
}

// stall blocks the device's next call of one kind. It returns once work has made that call.
func (f fixture) stall(kind faultdisk.Op, work func() error) (resume func()) {
	reached, proceed, done := make(chan struct{}), make(chan struct{}), make(chan error)
	first := make(chan struct{}, 1)
	first <- struct{}{}
	f.dev.SetHook(func(op faultdisk.Op, _ int64, _ int) error {
		if op != kind {
			return nil
		}
		select {
		case <-first:
			close(reached)
			<-proceed
		default:
		}
		return nil
	})
	go func() { done <- work() }()
	<-reached
	return func() {
		close(proceed)
		require.NoError(f.t, <-done)
	}
}

func TestCallsGoOnWhileTheDeviceIsBusy(t *testing.T) {
	f := fresh(t, small4K)
	data := noise(1, 2*mib)
	n := f.create("file", data)
	require.NoError(t, f.Sync())
	for kind, work := range map[faultdisk.Op]func() error{
		faultdisk.Read:  func() error { _, err := f.ReadAt(n, make([]byte, 64*kib), 0); return err },
		faultdisk.Write: func() error { _, err := f.WriteAt(n, data[:64*kib], 0); return err },
		faultdisk.Flush: func() error { _, err := f.Change(n, Change{}); return errors.Join(err, f.Sync()) },
	} {
		resume := f.stall(kind, work)
		f.put(n, data[mib:], mib)
		_, err := f.ReadAt(n, make([]byte, mib), mib)
		require.NoError(t, err)
		f.holds(f.create(fmt.Sprint(kind), data[:100]), data[:100])
		resume()
	}
	f.finish()
}

func TestSyncsShareACommit(t *testing.T) {
	f := fresh(t, small1K)
	require.NoError(t, f.SyncNode(f.create("first", nil)))
	f.create("second", nil)
	resume := f.stall(faultdisk.Flush, f.Sync)
	var files []Node
	for i := range 20 {
		files = append(files, f.create(fmt.Sprint(i), []byte("data")))
	}
	var syncs errgroup.Group
	for _, n := range files {
		syncs.Go(func() error { return f.SyncNode(n) })
	}
	resume()
	require.NoError(t, syncs.Wait())
	require.EqualValues(t, 3, f.cache.Running().ID()-1)
}

func TestConcurrentCalls(t *testing.T) {
	const workers, rounds, record, stripe = 8, 150, 700, 70 * kib
	f := mount(t, large1K.disk(t), Options{CacheBytes: 1})
	log, striped, contended := f.create("log", nil), f.create("striped", nil), f.create("contended", nil)
	uniform := func(p []byte) bool { return len(p) == 0 || bytes.Count(p, p[:1]) == len(p) }
	var all errgroup.Group
	type promise struct {
		crashed *faultdisk.Disk
		end     int64
	}
	var promises [workers][]promise
	for w := range workers {
		random, dir := rand.New(rand.NewPCG(uint64(w), 1)), f.make(f.Root(), fmt.Sprint("dir", w), fs.ModeDir)
		all.Go(func() error {
			var errs []error
			note := func(err error) {
				// Workers remove each other's files.
				if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ESTALE) {
					errs = append(errs, err)
				}
			}
			for round := range rounds {
				fill, seen := bytes.Repeat([]byte{byte(1 + w)}, stripe), make([]byte, stripe)
				_, end, err := f.Append(log, fill[:record])
				note(err)
				if round%30 == 0 {
					note(f.SyncData(log))
					promises[w] = append(promises[w], promise{f.dev.Crash(uint64(round)), end})
				}
				_, err = f.WriteAt(striped, fill, int64(random.IntN(10)*stripe))
				note(err)
				count, err := f.ReadAt(striped, seen, int64(random.IntN(10)*stripe))
				if note(err); !uniform(seen[:count]) {
					note(errors.New("a read saw part of a write"))
				}
				_, err = f.WriteAt(contended, fill[:random.IntN(3000)], int64(random.IntN(9000)))
				note(err)
				_, err = f.Change(contended, Change{Size: new(int64(random.IntN(9000)))})
				note(err)

				shared := fmt.Sprint("shared", random.IntN(3))
				_, err = f.Make(dir, "new", Template{})
				note(err)
				note(f.Rename(dir, "new", f.Root(), shared))
				if a, err := f.Lookup(f.Root(), shared); err == nil {
					_, err = f.WriteAt(a.Node, fill, 10)
					note(err)
				}
				note(f.Unlink(f.Root(), fmt.Sprint("shared", random.IntN(9))))
			}
			return errors.Join(errs...)
		})
	}
	require.NoError(t, all.Wait())
	appended := f.contents(log)
	require.Len(t, appended, workers*rounds*record)
	for ; len(appended) > 0; appended = appended[record:] {
		require.True(t, uniform(appended[:record]))
	}
	require.Empty(t, f.open.files)
	f.finish()

	for w := range promises {
		for _, p := range promises[w] {
			kept := mount(t, p.crashed, Options{ReadOnly: true}).contents(log)
			require.Equal(t, bytes.Repeat([]byte{byte(1 + w)}, record), kept[p.end-record:p.end])
			require.NotContains(t, string(kept), "\xA5")
		}
	}
}
