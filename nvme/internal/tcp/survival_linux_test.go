package tcp_test

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/dyingwriter"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/nvme/internal/spec"
)

func newTargetWithVolume(t *testing.T) *target {
	contents, err := os.ReadFile(testdisk.Format(t, diskSize, 1024))
	require.NoError(t, err)
	g := newTarget(t, profile{})
	g.locked(func() {
		copy(g.cache, contents)
		copy(g.medium, contents)
	})
	return g
}

func TestWritesToAVolumeOutliveTheProgram(t *testing.T) {
	t.Parallel()
	dyingwriter.RunEach(t, dyingwriter.Trial{URL: newTargetWithVolume(t).url()}, 2)
}

func TestTheFinisherWaitsForTheProgramsLastWrite(t *testing.T) {
	t.Parallel()
	g := newTargetWithVolume(t)
	var writes, firstController, stalledController, probesBefore, laterWrites atomic.Int64
	stalled := make(chan struct{})
	release := sync.OnceFunc(func() { close(stalled) })
	defer release()
	// The first write ends its connection, so that the one which stalls is of a later controller.
	stall := func(s *session, c *spec.Command, data []byte) bool {
		controller := int64(s.controller)
		switch {
		case c.Opcode != spec.OpWrite || s.admin:
			return false
		case writes.Add(1) == 1:
			firstController.Store(controller)
			_ = s.conn.Close()
			return true
		case controller > firstController.Load() && firstController.Load() > 0 && stalledController.CompareAndSwap(0, controller):
			<-stalled
			s.apply(c, data)
			return true
		case stalledController.Load() > 0 && controller > stalledController.Load():
			laterWrites.Add(1)
		}
		return false
	}
	dyingwriter.Run(t, dyingwriter.Trial{
		URL: g.url(), Ending: dyingwriter.Kill,
		BeforeKill: func(int) {
			g.intercept.Store(&stall)
			g.await("a write stalls", func() bool { return stalledController.Load() > 0 })
			probesBefore.Store(g.probes.Load())
		},
		AfterEnd: func() {
			g.await("the finisher asks for the old controller", func() bool { return g.probes.Load() >= probesBefore.Load()+3 || laterWrites.Load() > 0 })
			assert.Zero(t, laterWrites.Load())
			release()
		},
	})
}
