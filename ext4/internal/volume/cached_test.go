package volume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/faultdisk"
)

var raceRounds = flag.Int("race-rounds", 400, "how many changes each test of readers against writers makes")

var large4K = recipe{48 * mib, "-b 4096 -J size=4"}

// reopen gives the same files with nothing cached.
func (f fixture) reopen(options Options) fixture {
	f.t.Helper()
	require.NoError(f.t, f.Close())
	return mount(f.t, f.dev, options)
}

// awaitPrefetches returns once none is in progress.
func (f fixture) awaitPrefetches() {
	require.Eventually(f.t, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.ahead.prefetches) == 0
	}, time.Minute, time.Millisecond)
}

func (f fixture) readInSteps(n Node, want []byte, step int) {
	f.t.Helper()
	p := make([]byte, step)
	for off := 0; off < len(want); off += step {
		count, _ := f.ReadAt(n, p, int64(off))
		if !bytes.Equal(want[off:min(off+step, len(want))], p[:count]) {
			require.Failf(f.t, "wrong contents", "at %d", off)
		}
	}
}

func TestWarmCallsTakeNoLockAndAllocateNothing(t *testing.T) {
	f := fresh(t, small4K)
	data := noise(1, 100*kib+7)
	n, p := f.create("file", data), make([]byte, len(data)+1)
	link, err := f.Make(f.Root(), "link", Template{Mode: fs.ModeSymlink, Target: "file"})
	require.NoError(t, err)
	var found, stated Attr
	var count int
	var errs [7]error
	calls := func() {
		found, errs[0] = f.Lookup(f.Root(), "file")
		stated, errs[1] = f.Stat(n)
		errs[2] = f.Hold(n)
		errs[3] = f.Release(n)
		_, errs[4] = f.Lookup(f.Root(), "missing")
		count, errs[5] = f.ReadAt(n, p, 0)
		_, errs[6] = f.ReadAt(n, p, int64(len(data)))
	}
	calls()
	cold, coldErrs := found, errs
	require.Equal(t, [...]error{nil, nil, nil, nil, syscall.ENOENT, io.EOF, io.EOF}, coldErrs)
	_, err = f.Readlink(link.Node)
	require.NoError(t, err)

	f.mu.Lock()
	allocations := testing.AllocsPerRun(10, calls)
	target, err := f.Readlink(link.Node)
	f.mu.Unlock()
	assert.Zero(t, allocations)
	assert.Equal(t, []Attr{cold, cold}, []Attr{found, stated})
	assert.Equal(t, coldErrs, errs)
	assert.True(t, bytes.Equal(data, p[:count]))
	assert.NoError(t, err)
	assert.Equal(t, "file", target)

	require.NoError(t, f.Hold(n))
	f.finish()
	assert.Equal(t, fs.ErrClosed, f.Release(n))
	calls()
	assert.Equal(t, slices.Repeat([]error{fs.ErrClosed}, len(errs)), errs[:])
}

func TestWhatDoesNotFitARecordIsStillFound(t *testing.T) {
	f := fresh(t, small4K)
	for length := 110; length < 130; length++ {
		name := strings.Repeat("n", length)
		made, err := f.Make(f.Root(), name, Template{Mode: fs.ModeSymlink, Target: name})
		require.NoError(t, err)
		for range 2 {
			require.Equal(t, made, f.at(name))
			target, err := f.Readlink(made.Node)
			require.NoError(t, err)
			require.Equal(t, name, target)
		}
	}
	f.finish()
}

func TestAWarmHoldKeepsAFile(t *testing.T) {
	f := fresh(t, small4K)
	n := f.create("file", []byte("kept"))
	require.NoError(t, f.Hold(n)) // cold
	f.attrOf(n)
	require.NoError(t, errors.Join(f.Hold(n), f.Hold(n), f.Unlink(f.Root(), "file"), f.Release(n), f.Release(n)))
	f.holds(n, []byte("kept"))
	require.NoError(t, f.Release(n))
	_, err := f.ReadAt(n, make([]byte, 1), 0)
	require.Equal(t, syscall.ESTALE, err)
	require.Equal(t, syscall.ESTALE, f.Hold(n))
	f.finish()
}

func TestWritesLeaveTheCacheWarm(t *testing.T) {
	f := fresh(t, small4K)
	data := noise(1, mib)
	n := f.create("file", data)
	f = f.reopen(Options{})
	f.holds(n, data)
	f.put(n, noise(2, 200*kib), 8*kib)
	f.put(n, noise(3, 8*kib), mib)
	f.setSize(n, mib+4*kib)
	require.NoError(t, f.Allocate(n, KeepSize, 0, 2*mib))
	copy(data[8*kib:], noise(2, 200*kib))
	require.Zero(t, f.cost(func() { f.holds(n, append(data, noise(3, 4*kib)...)) }).Reads)
	f.finish()
}

func TestReadAheadIsForSequentialReaders(t *testing.T) {
	f := fresh(t, large4K)
	data := noise(1, 24*mib+5)
	n := f.create("file", data)
	var bytesRead atomic.Int64
	f.dev.SetHook(func(op faultdisk.Op, _ int64, size int) error {
		if op == faultdisk.Read {
			bytesRead.Add(int64(size))
		}
		return nil
	})
	for _, step := range []int{1000, 32 * kib, mib} {
		for _, cache := range []int64{0, 4 * mib} {
			f = f.reopen(Options{CacheBytes: cache})
			bytesRead.Store(0)
			calls := f.cost(func() { f.readInSteps(n, data, step) }).Reads
			assert.Less(t, calls, len(data)/(28*kib), "steps of %d", step)
			assert.InEpsilon(t, len(data), bytesRead.Load(), 0.05, "steps of %d", step)
			if cache == 0 {
				assert.Less(t, calls, 2*len(data)/maxFill, "steps of %d", step)
				assert.Zero(t, f.cost(func() { f.holds(n, data) }))
			}
		}
	}

	f = f.reopen(Options{CacheBytes: 4 * mib})
	bytesRead.Store(0)
	for _, page := range rand.New(rand.NewPCG(1, 1)).Perm(len(data) / pageSize) {
		_, err := f.ReadAt(n, make([]byte, pageSize), int64(page)*pageSize)
		require.NoError(t, err)
	}
	assert.Less(t, bytesRead.Load(), int64(len(data))*5/4, "random reads")
	f.finish()
}

func TestAScanOfTenTimesTheCacheLeavesTheHotFile(t *testing.T) {
	f := fresh(t, large4K)
	hotData, scanData := noise(1, mib), noise(2, 30*mib)
	hot, scanned := f.create("hot", hotData), f.create("scanned", scanData)
	for _, step := range []int{1000, 256 * kib} {
		f = f.reopen(Options{CacheBytes: 6 * mib}) // half of it is for reads
		f.holds(hot, hotData)
		f.holds(hot, hotData)
		f.readInSteps(scanned, scanData, step)
		assert.Zero(t, f.cost(func() { f.holds(hot, hotData) }).Reads, "steps of %d", step)
	}
	f.finish()
}

// A prefetch that the device delays must neither hold up a change nor bring back what was there before it.
func TestAChangeCancelsAPrefetch(t *testing.T) {
	old, changed := noise(1, 256*kib), noise(2, 256*kib)
	for name, change := range map[string]func(fixture, Node) (Node, []byte){
		"write": func(f fixture, n Node) (Node, []byte) {
			f.put(n, changed, 0)
			return n, changed
		},
		"truncation": func(f fixture, n Node) (Node, []byte) {
			f.setSize(n, 0)
			f.setSize(n, int64(len(old)))
			return n, make([]byte, len(old))
		},
		"deletion": func(f fixture, n Node) (Node, []byte) {
			require.NoError(t, f.Unlink(f.Root(), "file"))
			heir := f.create("heir", nil)
			require.Equal(t, n.Ino, heir.Ino)
			f.setSize(heir, int64(len(old)))
			return heir, make([]byte, len(old))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := fresh(t, small4K)
			n := f.create("file", old)
			require.NoError(t, f.Close())
			device := &lateDevice{Device: f.dev, arrived: make(chan struct{}, maxPrefetches), proceed: make(chan struct{})}
			v, err := openWithoutTimer(device, Options{})
			require.NoError(t, err)
			f.Volume = v
			device.from.Store(f.geo.Bytes(f.mapping(n, 0).Start) + 68*kib)
			for _, off := range []int64{52 * kib, 56 * kib, 60 * kib, 64 * kib} {
				_, err := f.ReadAt(n, make([]byte, 4*kib), off)
				require.NoError(t, err)
			}
			<-device.arrived
			n, want := change(f, n)
			close(device.proceed)
			f.awaitPrefetches()
			f.holds(n, want)
			f.finish()
		})
	}
}

// An inode that is read without the lock must not bring back a version that has since been changed, checkpointed and evicted.
func TestACheckpointVoidsAPreload(t *testing.T) {
	f := fresh(t, small1K)
	for i := range 64 {
		f.create(fmt.Sprint(i), nil)
	}
	n := f.create("file", nil)
	require.NoError(t, f.Close())
	device := &lateDevice{Device: f.dev, arrived: make(chan struct{}, 1), proceed: make(chan struct{})}
	v, err := openWithoutTimer(device, Options{})
	require.NoError(t, err)
	f.Volume = v
	blocks, missing := f.inodes.Missing(n.Ino)
	require.True(t, missing)
	device.from.Store(f.geo.Bytes(blocks.Start))
	var lookup sync.WaitGroup
	lookup.Go(func() {
		a, err := f.Lookup(f.Root(), "file")
		assert.NoError(t, err)
		assert.EqualValues(t, 77, a.Size)
	})
	<-device.arrived
	f.setSize(n, 77)
	require.NoError(t, f.Sync())
	f.prepareForWriter(func() {})
	f.mu.Lock()
	f.cache.Clear()
	f.mu.Unlock()
	close(device.proceed)
	lookup.Wait()
	f.finish()
}

// A lateDevice makes the first read at one offset, and holds back its result.
type lateDevice struct {
	Device
	from             atomic.Int64
	arrived, proceed chan struct{}
}

func (d *lateDevice) ReadAt(p []byte, off int64) (int, error) {
	n, err := d.Device.ReadAt(p, off)
	if off != 0 && d.from.CompareAndSwap(off, 0) {
		d.arrived <- struct{}{}
		<-d.proceed
	}
	return n, err
}

// against runs change for each round, while readers call check. A check gets the last round that had ended before it began.
func against(t *testing.T, change func(round uint64), check func(ended uint64) error) {
	var ended, checks atomic.Uint64
	var stop atomic.Bool
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop.Store(true)
	for range 4 {
		readers.Go(func() {
			for !stop.Load() {
				if !assert.NoError(t, check(ended.Load())) {
					stop.Store(true)
				}
				if checks.Add(1)%8 == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	for round := uint64(1); round <= uint64(*raceRounds) && !stop.Load(); round++ {
		change(round)
		ended.Store(round)
		for before := checks.Load(); checks.Load() < before+4 && !stop.Load(); {
			runtime.Gosched()
		}
	}
}

func stamped(round uint64, size int) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, round), size/8)
}

// stampOf fails unless p is all from one round, which is no older than the given one.
func stampOf(p []byte, least uint64) (uint64, error) {
	if len(p) < 8 || !bytes.Equal(p[8:], p[:len(p)-8]) {
		return 0, fmt.Errorf("a torn read of %d bytes", len(p))
	}
	round := binary.LittleEndian.Uint64(p)
	if round < least {
		return 0, fmt.Errorf("a stale read: round %d after round %d", round, least)
	}
	return round, nil
}

// inEachSetting runs a test on both sizes of block, and with a reader of another file that keeps evicting everything.
func inEachSetting(t *testing.T, test func(t *testing.T, f fixture)) {
	t.Run("warm", func(t *testing.T) {
		f := fresh(t, large4K)
		test(t, f)
		f.finish()
	})
	t.Run("evicting", func(t *testing.T) {
		f := mount(t, large1K.disk(t), Options{CacheBytes: 1})
		other, p := f.create("other", noise(1, 2*mib)), make([]byte, 2*mib)
		var stop atomic.Bool
		var evictor sync.WaitGroup
		evictor.Go(func() {
			for off := 0; !stop.Load(); off = (off + 64*kib) % len(p) {
				for range 3 {
					_, err := f.ReadAt(other, p[:64*kib], int64(off))
					assert.NoError(t, err)
				}
				runtime.Gosched()
			}
		})
		func() {
			defer evictor.Wait()
			defer stop.Store(true)
			test(t, f)
		}()
		f.finish()
	})
}

func TestReadersAgainstOverwrites(t *testing.T) {
	inEachSetting(t, func(t *testing.T, f fixture) {
		for _, size := range []int{9000, 80_000} { // through the write buffer, and past it
			const start = 1000
			n := f.create(fmt.Sprint(size), make([]byte, 100_000))
			against(t, func(round uint64) {
				f.put(n, stamped(round, size), start)
				f.put(n, noise(round, start), 0) // this shares a page with the stamps
			}, func(ended uint64) error {
				from := 8 * rand.IntN(size/8)
				p := make([]byte, size-from)
				if _, err := f.ReadAt(n, p, int64(start+from)); err != nil {
					return err
				}
				_, err := stampOf(p, ended)
				return err
			})
		}
	})
}

func TestReadersAgainstTruncationAndAppends(t *testing.T) {
	inEachSetting(t, func(t *testing.T, f fixture) {
		const piece = 3000
		n := f.create("file", nil)
		against(t, func(round uint64) {
			f.setSize(n, 0)
			for range 3 {
				_, _, err := f.Append(n, stamped(round, piece))
				require.NoError(t, err)
			}
		}, func(ended uint64) error {
			p := make([]byte, 4*piece)
			count, err := f.ReadAt(n, p, 0)
			switch {
			case !errors.Is(err, io.EOF) || count%piece != 0:
				return fmt.Errorf("read %d bytes: %w", count, err)
			case count == 0:
				return nil
			}
			_, err = stampOf(p[:count], ended)
			return err
		})
	})
}

// Each round replaces a file by renaming, so inodes and blocks are used again and again.
func TestReadersAgainstRenames(t *testing.T) {
	inEachSetting(t, func(t *testing.T, f fixture) {
		sizeOf := func(round uint64) int { return 5000 + 8*int(round%1000) }
		f.create("file", stamped(0, sizeOf(0)))
		against(t, func(round uint64) {
			f.create("new", stamped(round, sizeOf(round)))
			require.NoError(t, f.Rename(f.Root(), "new", f.Root(), "file"))
		}, func(ended uint64) error {
			a, err := f.Lookup(f.Root(), "file")
			if err != nil {
				return err
			}
			held := rand.IntN(2) == 0 && f.Hold(a.Node) == nil
			p := make([]byte, a.Size)
			_, err = f.ReadAt(a.Node, p, 0)
			if held {
				err = errors.Join(err, f.Release(a.Node))
			} else if errors.Is(err, syscall.ESTALE) {
				return nil
			}
			round, torn := stampOf(p, ended)
			if err = errors.Join(err, torn); err == nil && sizeOf(round) != len(p) {
				err = fmt.Errorf("round %d has %d bytes", round, len(p))
			}
			return err
		})
		f.mu.Lock()
		defer f.mu.Unlock()
		require.Zero(t, f.orphans.First(), "each hold was released")
	})
}

// An NFS client keeps contents for as long as the time of the change stays, so old contents must never follow a new time.
func TestContentsAreAsNewAsTheAttributes(t *testing.T) {
	inEachSetting(t, func(t *testing.T, f fixture) {
		n := f.create("file", stamped(0, 5000))
		against(t, func(round uint64) { f.put(n, stamped(round, 5000+8*int(round)), 0) }, func(ended uint64) error {
			a, err := f.Stat(n)
			round := uint64(a.Size-5000) / 8
			if err != nil || round < ended {
				return fmt.Errorf("the size of round %d after round %d: %w", round, ended, err)
			}
			p := make([]byte, 4000)
			_, err = f.ReadAt(n, p, 0)
			_, stale := stampOf(p, round)
			return errors.Join(err, stale)
		})
	})
}
