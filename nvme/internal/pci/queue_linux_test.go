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

func TestDataPointersAtEveryEdge(t *testing.T) {
	m := NewModel(t, diskSize, 9)
	m.mdts = 0
	r := newRig(t, m, blind)
	require.Equal(t, maxTransfer, r.d.Info().MaxTransfer)
	memory, random := r.d.Memory(), rand.NewChaCha8([32]byte{})
	_, _ = random.Read(memory)
	for _, size := range []int{512, 4096, 4608, 8192, 8704, 12288, maxTransfer - 512, maxTransfer} {
		for _, at := range []int{0, 4, 512, 3584, 4092, maxTransfer - 8192, maxTransfer - 4100, maxTransfer - 4096, maxTransfer, len(memory) - size} {
			data := memory[at:][:size]
			want := slices.Clone(data)
			require.NoError(t, r.do(block.Command{Op: block.Write, Offset: 512, Data: data}))
			require.True(t, slices.Equal(want, m.disks[1].bytes[512:][:size]), "write of %d at %d", size, at)
			clear(data)
			require.NoError(t, r.do(block.Command{Op: block.Read, Offset: 512, Data: data}))
			require.True(t, slices.Equal(want, data), "read of %d at %d", size, at)
		}
	}
}

func TestEveryOperationReachesTheController(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 12), blind)
	for n := range 4 {
		c := r.write(n)
		c.FUA = n == 0
		require.NoError(t, r.do(c))
	}
	r.q.Submit([]block.Command{
		{Op: block.Discard, Offset: 0, Length: 4096, Tag: 0},
		{Op: block.Discard, Offset: 3 * 4096, Length: 4096, Tag: 7},
		{Op: block.WriteZeroes, Offset: 4096, Length: 4096, FUA: true, Tag: 1},
		{Op: block.Flush, Tag: 2},
	})
	require.Equal(t, map[uint64]error{0: nil, 7: nil, 1: nil, 2: nil}, r.gather(4))
	var opcodes []spec.Opcode
	var fua []uint32
	for _, c := range r.m.io {
		opcodes, fua = append(opcodes, c.Opcode), append(fua, c.Dword12>>30)
	}
	assert.Equal(t, []spec.Opcode{1, 1, 1, 1, 9, 9, 8, 0}, opcodes)
	assert.Equal(t, []uint32{1, 0, 0, 0, 0, 0, 1, 0}, fua)
	assert.Equal(t, slices.Concat(make([]byte, 8192), r.write(2).Data, make([]byte, 4096)), r.m.disks[1].bytes[:4*4096])
}

func TestFullRingsWrapWithAnyStride(t *testing.T) {
	for _, stride := range []uint8{0, 3, 9} {
		m := NewModel(t, diskSize, 9)
		m.maxEntries, m.stride = 5, stride
		r := newRig(t, m, blind).another()
		require.Equal(t, 4, r.d.Info().Depth)
		m.onIO = func(spec.Command) fate { return fate{hold: true} }
		for range 40 {
			r.q.Submit([]block.Command{r.write(0), r.write(1), r.write(2), r.write(3)})
			m.with(m.finishHeld)
			require.Equal(t, map[uint64]error{0: nil, 1: nil, 2: nil, 3: nil}, r.gather(4))
		}
	}
}

func TestStatuses(t *testing.T) {
	for name, c := range map[string]struct {
		status       block.Status
		flags        spec.StatusField
		times, tries int
		passes       bool
	}{
		"a media error is not retried":    {status: block.StatusUnrecoveredRead, times: 1, tries: 1},
		"a passing status is":             {status: block.StatusNamespaceNotReady, times: 2, tries: 3, passes: true},
		"however often it comes":          {status: 0x303, times: 20, tries: 21, passes: true},
		"nor against the drive's bidding": {status: block.StatusNamespaceNotReady, flags: spec.DoNotRetry, times: 1, tries: 1},
	} {
		t.Run(name, func(t *testing.T) {
			m := NewModel(t, diskSize, 9)
			m.onIO = first(c.times, fate{status: spec.FieldOf(c.status) | c.flags})
			r := newRig(t, m, calm)
			if err := r.do(r.write(1)); c.passes {
				require.NoError(t, err)
				r.requireWritten(1)
			} else {
				require.Equal(t, c.status, err)
			}
			require.Equal(t, c.tries, peek(m, func() int { return len(m.io) }))
		})
	}
}

func TestTransientStatusEndsAtTheTimeout(t *testing.T) {
	m := NewModel(t, diskSize, 9)
	m.onIO = func(spec.Command) fate { return fate{status: spec.FieldOf(block.StatusNamespaceNotReady)} }
	r := newRig(t, m, schedule{tick: time.Millisecond, abort: never, reset: never, expire: 20 * soon})
	err := r.do(r.write(0))
	require.ErrorIs(t, err, syscall.ETIMEDOUT)
	require.ErrorContains(t, err, "namespace not ready")
}

func TestRetryWaitsAsLongAsTheDriveAsks(t *testing.T) {
	const secondDelay = 2 << 12
	m := NewModel(t, diskSize, 9)
	m.onIO = first(1, fate{status: spec.FieldOf(block.StatusInterrupted) | secondDelay})
	r, began := newRig(t, m, calm), time.Now()
	require.NoError(t, r.do(r.write(0)))
	require.GreaterOrEqual(t, time.Since(began), 300*time.Millisecond)
}

func TestStrayCompletionsEndNothing(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), blind)
	require.NoError(t, r.do(r.write(0)))
	r.m.onIO = first(1, fate{hold: true})
	r.q.Submit([]block.Command{r.write(0)})
	for _, id := range []uint16{r.m.io[0].ID, 1, 0xffff} { // the tag's last use, a free tag, and none at all
		r.m.complete(1, id, 0, 0)
	}
	require.Zero(t, r.q.Poll(make([]block.Completion, 8)))
	r.m.with(r.m.finishHeld)
	require.Equal(t, map[uint64]error{0: nil}, r.gather(1))
}

func TestWaitEndsAtACompletion(t *testing.T) {
	for name, vectors := range map[string]int{"interrupts": 2, "none": 0} {
		t.Run(name, func(t *testing.T) {
			m := NewModel(t, diskSize, 9)
			m.vectors = vectors
			r := newRig(t, m, blind).another()
			require.True(t, r.q.Arm(), "an idle queue sleeps")
			r.q.Submit([]block.Command{r.write(0)})
			watchdog := time.AfterFunc(testLimit, func() { _ = r.q.Close() })
			defer watchdog.Stop()
			require.NoError(t, r.q.Wait())
			require.False(t, r.q.Arm(), "Poll has work")
			require.Len(t, r.gather(1), 1)

			m.onIO = first(1, fate{hold: true})
			r.q.Submit([]block.Command{r.write(0)})
			require.Equal(t, vectors > 0, r.q.Arm(), "only an interrupt lets a busy queue sleep")
			m.with(m.finishHeld)
			require.Len(t, r.gather(1), 1)
		})
	}
}

func TestQueuesAreBoundedAndOpenAgain(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 9), blind).another()
	_, err := r.d.NewQueue()
	require.ErrorIs(t, err, syscall.EBUSY)
	waited := make(chan error)
	require.True(t, r.q.Arm())
	go func() { waited <- r.q.Wait() }()
	require.NoError(t, r.q.Close())
	require.ErrorIs(t, <-waited, os.ErrClosed)

	again := r.another()
	require.ErrorIs(t, r.q.Close(), os.ErrClosed)
	require.NoError(t, again.do(again.write(0)))
}
