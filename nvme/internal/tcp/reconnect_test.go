package tcp_test

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

func hangUp(s *session, _ *spec.Command, _ []byte) { _ = s.conn.Close() }

func refuse(status block.Status) func(*session, *spec.Command, []byte) {
	return func(s *session, c *spec.Command, _ []byte) { s.respond(c, status, 0) }
}

func TestOpenCommandsAreSentAgain(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	g.on(spec.OpWrite, 5, hangUp)
	write(t, dev, filled(1, 8192), 0)
	g.on(spec.OpRead, 1, func(s *session, c *spec.Command, _ []byte) {
		s.send(s.transferPDU(7, 4, c.ID, 0, 0, 8192, filled(9, 8192))[:5000])
		_ = s.conn.Close()
	})
	expect(t, dev, filled(1, 8192), 0)
	g.on(spec.OpFlush, 1, refuse(block.StatusQueueDeleted))
	require.NoError(t, dev.Sync())
	g.restart()
	_, err := dev.Health()
	assert.NoError(t, err)
}

func TestUnflushedWritesSurviveARestart(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	write(t, dev, filled(1, 3<<12), 0)
	require.NoError(t, dev.Sync())
	write(t, dev, filled(2, 2<<12), 1<<12)
	require.NoError(t, dev.WriteZeroes(0, 2<<12))
	require.Equal(t, filled(1, 3<<12), g.durable(0, 3<<12))

	g.restart()
	want := append(filled(0, 2<<12), filled(2, 1<<12)...)
	expect(t, dev, want, 0)
	require.NoError(t, dev.Sync())
	assert.Equal(t, want, g.durable(0, 3<<12))
}

func TestReplayDoesNotUndoAForcedWrite(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	q, err := dev.NewQueue()
	require.NoError(t, err)
	buffer, err := dev.Alloc(512)
	require.NoError(t, err)
	copy(buffer, filled(2, 512))
	write(t, dev, filled(1, 1536), 0)
	require.NoError(t, run(q, make([]nvme.Completion, 1), nvme.Command{Op: nvme.Write, FUA: true, Offset: 512, Data: buffer}))
	g.restart()
	expect(t, dev, append(append(filled(1, 512), buffer...), filled(1, 512)...), 0)
}

func TestMoreWritesThanTheJournalHolds(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	for round := range byte(3) {
		write(t, dev, filled(round+1, diskSize), 0)
	}
	assert.Positive(t, g.flushes.Load())
	g.restart()
	expect(t, dev, filled(3, diskSize), 0)
}

func TestLostWritesFailEveryFlush(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *target, *nvme.Device){
		"a refused replay": func(t *testing.T, g *target, dev *nvme.Device) {
			write(t, dev, filled(1, 512), 0)
			g.on(spec.OpWrite, 1, refuse(block.StatusCapacityExceeded))
			g.restart()
		},
		"a failed flush of the host's own": func(t *testing.T, g *target, dev *nvme.Device) {
			g.on(spec.OpFlush, 1, refuse(block.StatusCapacityExceeded))
			for range 3 {
				write(t, dev, filled(1, diskSize), 0)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newTarget(t, profile{})
			dev := g.open("")
			lose(t, g, dev)
			for range 2 {
				err := dev.Sync()
				assert.ErrorIs(t, err, syscall.ENOSPC)
				assert.ErrorIs(t, err, nvme.ErrWritesLost)
				assert.ErrorContains(t, err, "acknowledged writes may be lost")
			}
			write(t, dev, filled(2, 512), 0)
			expect(t, dev, filled(2, 512), 0)
		})
	}
}

func TestOldWriteCannotLandOnANewerOne(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	stalled, landed := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(stalled) })
	defer release()
	g.on(spec.OpWrite, 1, func(s *session, c *spec.Command, data []byte) {
		_ = s.conn.Close()
		<-stalled
		s.apply(c, data)
		close(landed)
	})
	written := make(chan error, 1)
	go func() {
		_, err := dev.WriteAt(filled(1, 512), 0)
		if err == nil {
			_, err = dev.WriteAt(filled(2, 512), 0)
		}
		written <- err
	}()
	g.await("the host asks for the old controller", func() bool { return g.probes.Load() >= 3 || len(written) > 0 })
	release()
	<-landed
	require.NoError(t, <-written)
	expect(t, dev, filled(2, 512), 0)
}

func TestAnotherNamespaceGetsNoCommands(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	write(t, dev, filled(1, 512), 0)
	swap := func() {
		g.locked(func() { g.uuid[15]++ })
		g.restart()
	}
	swap()
	_, err := dev.WriteAt(filled(2, 512), 512)
	assert.ErrorIs(t, err, syscall.EIO)
	assert.ErrorIs(t, err, syscall.ETIMEDOUT, "the first one may come back")
	assert.ErrorContains(t, err, "now serves another namespace")
	g.locked(func() {
		assert.Equal(t, filled(0, 1024), g.cache[:1024])
		g.uuid[15]--
	})
	g.await("the first namespace is taken back", func() bool { return dev.Sync() == nil })
	assert.Equal(t, filled(1, 512), g.durable(0, 512))
}

// impatient opens g with a short timeout, which on a loaded machine may take a few tries.
func impatient(t *testing.T, g *target) (dev *nvme.Device) {
	g.await("the device opens", func() bool {
		var err error
		dev, err = nvme.Open(g.url() + "?timeout=500ms")
		return err == nil
	})
	t.Cleanup(func() { _ = dev.Close() })
	return dev
}

func TestSilentTarget(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{})
	dev, other := impatient(t, g), newTarget(t, profile{}).open("")
	g.silent.Store(true)
	failed := make(chan error, 3)
	go func() { _, err := dev.WriteAt(filled(1, 512), 0); failed <- err }()
	go func() { _, err := dev.Health(); failed <- err }()
	go func() { _, err := nvme.Open(g.url() + "?timeout=500ms"); failed <- err }()
	write(t, other, filled(2, 512), 0)
	for range cap(failed) {
		assert.ErrorIs(t, <-failed, os.ErrDeadlineExceeded)
	}
	g.silent.Store(false)
	g.await("the device recovers", func() bool { return dev.Sync() == nil })
}

func TestTargetThatOutlastsTheTimeoutLosesNothing(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{})
	dev := impatient(t, g)
	g.await("a write", func() bool { _, err := dev.WriteAt(filled(1, 512), 0); return err == nil })
	g.silent.Store(true)
	g.restart()
	for range 2 {
		require.ErrorIs(t, dev.Sync(), syscall.ETIMEDOUT)
	}
	g.silent.Store(false)
	g.await("the device recovers", func() bool { return dev.Sync() == nil })
	assert.Equal(t, filled(1, 512), g.durable(0, 512))
}

func TestTimedOutReadLeavesItsBufferAlone(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{})
	dev := impatient(t, g)
	q, err := dev.NewQueue()
	require.NoError(t, err)
	buffer, err := dev.Alloc(512)
	require.NoError(t, err)
	late := make(chan struct{})
	g.on(spec.OpRead, -1, func(s *session, c *spec.Command, _ []byte) {
		<-late
		s.respondWith(c, filled(9, 512))
	})
	err = run(q, make([]nvme.Completion, 1), nvme.Command{Op: nvme.Read, Data: buffer})
	clear(buffer)
	close(late)
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	g.await("the device recovers", func() bool { return dev.Sync() == nil })
	assert.Equal(t, filled(0, 512), buffer)
}

func TestKeepAliveFindsASilentTargetWhileIdle(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{})
	impatient(t, g)
	g.await("a keep-alive", func() bool { return g.keepAlives.Load() > 0 })
	g.silent.Store(true)
	g.await("the host leaves its controller", func() bool {
		left := true
		g.locked(func() {
			for s := range g.sessions {
				left = left && s.controller == 0
			}
		})
		return left
	})
	before := g.associations.Load()
	g.silent.Store(false)
	g.await("a new controller", func() bool { return g.associations.Load() > before })
}

func TestZeroesAreWrittenIfTheTargetCannotMakeThem(t *testing.T) {
	const size = 1 << 20
	g := newTarget(t, profile{noTransferLimit: true})
	dev := g.open("")
	write(t, dev, filled(1, size), 0)
	require.NoError(t, dev.Sync())
	g.on(spec.OpWriteZeroes, -1, refuse(0x183))
	require.NoError(t, dev.WriteZeroes(512, size-1024))
	want := slices.Concat(filled(1, 512), filled(0, size-1024), filled(1, 512))
	expect(t, dev, want, 0)
	g.restart()
	require.NoError(t, dev.Sync())
	expect(t, dev, want, 0)
}
