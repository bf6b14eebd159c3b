package nvme

import (
	"net/url"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
)

// A fakeDriver is a disk in memory that runs a command when it is polled, newest first.
type fakeDriver struct {
	info   block.Info
	memory []byte

	mu   sync.Mutex
	disk []byte
	// outcome sees each command, and may fail it.
	outcome func(block.Command) error
}

func newFake(info block.Info) *fakeDriver {
	return &fakeDriver{info: info, disk: make([]byte, info.Size), outcome: func(block.Command) error { return nil }}
}

// plainInfo is a device that does nothing by itself, in small pieces.
var plainInfo = block.Info{
	Transport: "file", Size: 8 << 20, BlockSize: 512, MaxTransfer: 8192, MaxErase: 16384, Queues: 2, Depth: 4, WriteCache: true,
}

func (d *fakeDriver) open(_ string, _ url.Values, config block.Config) (block.Driver, error) {
	d.memory = make([]byte, config.Memory)
	return d, nil
}

// RegisterFake adds a scheme for a device with tight limits and no features,
// and returns its URL and its disk.
func RegisterFake(t *testing.T) (url string, disk []byte) {
	d := newFake(plainInfo)
	d.info.Queues = 1
	transports["fake"] = d.open
	t.Cleanup(func() { delete(transports, "fake") })
	return "fake:disk", d.disk
}

func (d *fakeDriver) device(t testing.TB) *Device {
	d.memory = make([]byte, reservedMemory+1<<20)
	dev, err := newDevice("fake", d, false)
	require.NoError(t, err)
	t.Cleanup(func() { _ = dev.Close() })
	return dev
}

func (d *fakeDriver) Info() block.Info { return d.info }
func (d *fakeDriver) Memory() []byte   { return d.memory }
func (d *fakeDriver) Close() error     { return nil }

func (d *fakeDriver) NewQueue() (block.Queue, error) {
	q := &fakeQueue{fakeDriver: d}
	q.wake.L = &d.mu
	return q, nil
}

type fakeQueue struct {
	*fakeDriver
	open          []block.Command
	armed, closed bool
	fired         bool
	wake          sync.Cond
}

func (q *fakeQueue) Submit(batch []block.Command) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open = append(q.open, batch...)
	if q.armed {
		q.armed, q.fired = false, true
		q.wake.Signal()
	}
}

func (q *fakeQueue) Poll(done []block.Completion) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; n < len(done) && len(q.open) > 0; n++ {
		c := &q.open[len(q.open)-1]
		done[n] = block.Completion{Tag: c.Tag, Err: q.run(c)}
		q.open = q.open[:len(q.open)-1]
	}
	return n
}

func (q *fakeQueue) run(c *block.Command) error {
	info := &q.info
	if len(q.open) > info.Depth || c.Tag >= uint64(info.Depth) || len(c.Data) > info.MaxTransfer || c.Length > info.MaxErase ||
		c.FUA && !info.FUA || c.Op == block.Discard && !info.Discard || c.Op == block.WriteZeroes && !info.WriteZeroes {
		return block.StatusInvalidField
	}
	if err := q.outcome(*c); err != nil {
		return err
	}
	switch c.Op {
	case block.Read:
		copy(c.Data, q.disk[c.Offset:])
	case block.Write:
		copy(q.disk[c.Offset:], c.Data)
	case block.WriteZeroes:
		clear(q.disk[c.Offset:][:c.Length])
	}
	return nil
}

func (q *fakeQueue) Arm() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.armed = len(q.open) == 0
	return q.armed
}

func (q *fakeQueue) Wait() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.fired && !q.closed {
		q.wake.Wait()
	}
	q.fired = false
	if q.closed {
		return os.ErrClosed
	}
	return nil
}

func (q *fakeQueue) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.wake.Signal()
	return nil
}
