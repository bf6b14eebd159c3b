package pci

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

const (
	diskSize = 4 << 20
	// never is longer than any test, and soon is for the steps that a test wants to see.
	never, soon = time.Hour, 2 * time.Millisecond
	testLimit   = time.Minute
)

var (
	testConfig = block.Config{Memory: 4 << 20, Queues: 2, Depth: 8, Timeout: testLimit}
	// calm takes no step against a slow command.
	calm = schedule{tick: time.Millisecond, abort: never, reset: 2 * never, expire: 3 * never}
	// blind leaves everything to the queue and its interrupt.
	blind = schedule{tick: never, abort: never, reset: never, expire: never}
)

// A rig is a driver on a model, and one of its queues.
type rig struct {
	*testing.T
	m *Model
	d *driver
	q block.Queue
}

func newRig(t *testing.T, m *Model, plan schedule) *rig {
	d, err := start(m, options{}, testConfig, plan)
	require.NoError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return (&rig{T: t, m: m, d: d}).another()
}

func (r *rig) another() *rig {
	q, err := r.d.NewQueue()
	require.NoError(r, err)
	r.Cleanup(func() { _ = q.Close() })
	return &rig{r.T, r.m, r.d, q}
}

// gather sleeps on the queue until n commands have ended, and returns their errors by tag.
func (r *rig) gather(n int) map[uint64]error {
	r.Helper()
	watchdog := time.AfterFunc(testLimit, func() { _ = r.q.Close() })
	defer watchdog.Stop()
	errs := map[uint64]error{}
	for done := make([]block.Completion, 3); len(errs) < n; {
		for _, c := range done[:r.q.Poll(done)] {
			require.NotContains(r, errs, c.Tag, "completed twice")
			errs[c.Tag] = c.Err
		}
		if len(errs) < n && r.q.Arm() {
			require.NoError(r, r.q.Wait(), "%d of %d commands ended", len(errs), n)
		}
	}
	require.Len(r, errs, n)
	return errs
}

func (r *rig) do(c block.Command) error {
	r.Helper()
	r.q.Submit([]block.Command{c})
	return r.gather(1)[c.Tag]
}

// write returns a command that fills page n of the disk with n+1.
func (r *rig) write(n int) block.Command {
	data := r.d.Memory()[n*4096:][:4096]
	for i := range data {
		data[i] = byte(n + 1)
	}
	return block.Command{Op: block.Write, Offset: int64(n) * 4096, Data: data, Tag: uint64(n)}
}

func (r *rig) requireWritten(n int) {
	r.Helper()
	require.Equal(r, r.write(n).Data, peek(r.m, func() []byte { return r.m.disks[1].bytes[n*4096:][:4096] }))
}

func (r *rig) eventually(what string, condition func() bool) {
	r.Helper()
	require.Eventually(r, func() bool { return peek(r.m, condition) }, testLimit, time.Millisecond, what)
}

func peek[T any](m *Model, f func() T) (value T) {
	m.with(func() { value = f() })
	return value
}

// first gives the first n commands the fate f.
func first(n int, f fate) func(spec.Command) fate {
	return func(spec.Command) fate {
		if n--; n >= 0 {
			return f
		}
		return fate{}
	}
}
