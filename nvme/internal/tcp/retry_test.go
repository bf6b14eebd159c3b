package tcp_test

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

// Flags of a status, as the test target shifts it.
const doNotRetry, secondRetryDelay block.Status = 1 << 14, 2 << 11

// refuseFor answers every I/O command with status for a while, and counts them.
func (g *target) refuseFor(d time.Duration, status block.Status) *atomic.Int64 {
	refused, until := new(atomic.Int64), time.Now().Add(d)
	hook := func(s *session, c *spec.Command, _ []byte) bool {
		if time.Now().After(until) {
			return false
		}
		refused.Add(1)
		s.respond(c, status, 0)
		return true
	}
	g.intercept.Store(&hook)
	return refused
}

func TestTransientStatusIsRetried(t *testing.T) {
	t.Parallel()
	failures := make(chan error)
	statuses := []block.Status{0x300, 0x301, 0x302, 0x303, block.StatusNamespaceNotReady}
	for _, status := range statuses {
		g := newTarget(t, profile{})
		dev := g.open("")
		refused := g.refuseFor(2*time.Second, status)
		go func() {
			_, err := dev.WriteAt(filled(1, 1<<20), 0)
			if err == nil {
				err = dev.Sync()
			}
			assert.Equal(t, filled(1, 512), g.durable(1<<20-512, 512))
			assert.Less(t, refused.Load(), int64(200), "the retries are spaced")
			assert.EqualValues(t, 1, g.associations.Load())
			failures <- err
		}()
	}
	for range statuses {
		assert.NoError(t, <-failures)
	}
}

func TestTransientStatusEndsAtTheTimeout(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{})
	dev := impatient(t, g)
	g.refuseFor(time.Hour, 0x302)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		err := dev.Sync()
		assert.ErrorIs(t, err, syscall.ETIMEDOUT)
		assert.ErrorContains(c, err, "asymmetric access inaccessible") // unless a loaded machine made the target look silent
	}, patience, tick)
	g.intercept.Store(nil)
	g.await("the device recovers", func() bool { return dev.Sync() == nil })
}

func TestDoNotRetryIsHeeded(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	for _, status := range []block.Status{0x301, block.StatusNamespaceNotReady} {
		refused := g.refuseFor(time.Hour, status|doNotRetry)
		err := dev.Sync()
		assert.ErrorIs(t, err, status)
		assert.NotErrorIs(t, err, syscall.ETIMEDOUT)
		assert.EqualValues(t, 1, refused.Load())
	}
}

func TestRetryWaitsAsLongAsTheTargetAsks(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{})
	dev, began := g.open(""), time.Now()
	g.on(spec.OpFlush, 1, refuse(block.StatusInterrupted|secondRetryDelay))
	require.NoError(t, dev.Sync())
	assert.GreaterOrEqual(t, time.Since(began), 300*time.Millisecond)
}

func TestTransientStatusLosesNoUnflushedWrite(t *testing.T) {
	for _, op := range []spec.Opcode{spec.OpWrite, spec.OpFlush} {
		t.Run(fmt.Sprint("replay, opcode ", op), func(t *testing.T) {
			g := newTarget(t, profile{})
			dev := g.open("")
			write(t, dev, filled(1, 512), 0)
			g.on(op, 4, refuse(block.StatusNamespaceNotReady))
			g.restart()
			require.NoError(t, dev.Sync())
			assert.Equal(t, filled(1, 512), g.durable(0, 512))
		})
	}
	t.Run("the flush that makes room", func(t *testing.T) {
		g := newTarget(t, profile{})
		dev := g.open("")
		g.on(spec.OpFlush, 4, refuse(block.StatusNamespaceNotReady))
		for range 3 {
			write(t, dev, filled(1, diskSize), 0)
		}
		assert.NoError(t, dev.Sync())
	})
}
