package nvmetest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
)

// A pageWriter is one writer's pages. Each write fills a page with the next version.
type pageWriter struct {
	off     int64
	flushed [16]uint64 // by page, the version that must not be lost
	version uint64
	syncs   atomic.Int64
}

const pageSize = 4096

func page(version uint64) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, version), pageSize/8)
}

// keep writes and flushes until stop is set. A call may fail: it then promises nothing.
func (l *pageWriter) keep(dev *nvme.Device, stop *atomic.Bool) {
	for !stop.Load() {
		written := l.flushed
		for range 4 {
			l.version++
			i := l.version % uint64(len(written))
			if _, err := dev.WriteAt(page(l.version), l.off+int64(i)*pageSize); err == nil {
				written[i] = l.version
			}
		}
		if dev.Sync() == nil {
			l.flushed = written
			l.syncs.Add(1)
		}
	}
}

func testRestart(t *testing.T, target Target) {
	dev := target.open(t)
	pageWriters := make([]pageWriter, 4)
	size := len(pageWriters[0].flushed) * pageSize
	write(t, dev, make([]byte, len(pageWriters)*size), 0)
	require.NoError(t, dev.Sync())

	var (
		stop    atomic.Bool
		writers sync.WaitGroup
	)
	defer stop.Store(true)
	for i := range pageWriters {
		pageWriters[i].off = int64(i * size)
		writers.Go(func() { pageWriters[i].keep(dev, &stop) })
	}
	progress := func() {
		for i := range pageWriters {
			goal := pageWriters[i].syncs.Load() + 2
			require.Eventually(t, func() bool { return pageWriters[i].syncs.Load() >= goal }, patience, time.Millisecond)
		}
	}
	for range *kills {
		progress()
		target.Restart()
	}
	progress()
	stop.Store(true)
	writers.Wait()

	// Once more while idle, so that what is read comes from a target that has only its disk.
	target.Restart()
	disk := make([]byte, len(pageWriters)*size)
	eventuallyWorks(t, func() error { _, err := dev.ReadAt(disk, 0); return err })
	for i := range pageWriters {
		l := &pageWriters[i]
		for j, flushed := range l.flushed {
			off := l.off + int64(j)*pageSize
			version := binary.LittleEndian.Uint64(disk[off:])
			require.GreaterOrEqual(t, version, flushed, "a flushed write at %d was lost", off)
			require.LessOrEqual(t, version, l.version)
			if version == flushed {
				sameBytes(t, page(version), disk[off:][:pageSize], off)
			}
		}
	}
	eventuallyWorks(t, dev.Sync)
	target.verify(t, dev, disk)
}

func eventuallyWorks(t *testing.T, call func() error) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, call()) }, patience, 10*time.Millisecond)
}

// testSilence has so many callers that they would outlast patience if each timed out in turn.
func testSilence(t *testing.T, target Target) {
	const callers = 400
	target.Config.Timeout, target.Config.Depth, target.Config.Queues = 2*time.Second, 4, 2
	if target.Light {
		target.Config.Timeout = 5 * time.Second
	}
	want := newRandomSource(4).bytes(4096)
	// On a loaded machine anything may miss so short a timeout.
	var dev *nvme.Device
	eventuallyWorks(t, func() (err error) { dev, err = target.Config.Open(target.URL); return err })
	t.Cleanup(func() { _ = dev.Close() })
	eventuallyWorks(t, func() error { _, err := dev.WriteAt(want, 0); return errors.Join(err, dev.Sync()) })

	l, b := newLoop(newQueue(t, dev)), alloc(t, dev, dev.BlockSize())
	l.fallAsleep(t)

	thaw := sync.OnceFunc(target.Freeze())
	defer thaw()
	began, ended := time.Now(), make(chan error, callers)
	for i := range callers {
		go func() {
			call := dev.ReadAt
			if i%2 == 0 {
				call = dev.WriteAt
			}
			_, err := call(make([]byte, 1), int64(len(want)+i))
			ended <- err
		}()
	}
	require.ErrorIs(t, l.run(t, nvme.Command{Op: nvme.Read, Data: b}), syscall.EIO, "a timeout wakes a loop that was armed before")
	for range callers {
		_, named := errors.AsType[nvme.Status](within(t, ended, "a call to a silent target"))
		require.True(t, named)
		require.Less(t, time.Since(began), patience)
	}
	t.Logf("with a timeout of %v, the last call failed after %v", target.Config.Timeout, time.Since(began))

	thaw()
	got := make([]byte, len(want))
	eventuallyWorks(t, func() error { _, err := dev.ReadAt(got, 0); return err })
	sameBytes(t, want, got, 0)
}

// RunMediaError tests a target on which every read and write of the block at
// bad fails. That must be 1 MiB or more from the start, and the blocks before it sound.
func RunMediaError(t *testing.T, target Target, bad int64) {
	dev := target.open(t)
	failed := func(err error) {
		t.Helper()
		status, named := errors.AsType[nvme.Status](err)
		require.True(t, named, "%v", err)
		assert.ErrorContains(t, err, status.Error())
		assert.ErrorIs(t, err, syscall.EIO)
	}
	const before = 1 << 20
	want := newRandomSource(5).bytes(before + dev.BlockSize())
	n, err := dev.WriteAt(want, bad-before)
	failed(err)
	require.LessOrEqual(t, n, before)
	sameBytes(t, want[:n], read(t, dev, bad-before, n), bad-before)
	_, err = dev.ReadAt(want[:1], bad)
	failed(err)

	q, b := newQueue(t, dev), alloc(t, dev, dev.BlockSize())
	failed(run(t, q, nvme.Command{Op: nvme.Read, Offset: bad, Data: b}))
	assert.NoError(t, run(t, q, nvme.Command{Op: nvme.Read, Data: b}), "the error must not spread")
}

// RunFullDisk tests a target that has less room than its size, and returns the
// error of the write that found none.
func RunFullDisk(t *testing.T, target Target) error {
	dev := target.open(t)
	want := newRandomSource(6).bytes(int(dev.Size()))
	write(t, dev, want[:4096], 0)
	n, err := dev.WriteAt(want, 0)
	_, named := errors.AsType[nvme.Status](err)
	require.True(t, named, "%v", err)
	require.Less(t, n, len(want))
	n = max(n, 4096)
	sameBytes(t, want[:n], read(t, dev, 0, n), 0)
	return err
}
