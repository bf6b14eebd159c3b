package ringlink

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
	"github.com/duet/duet/nic/ring/ringmem"
)

func TestConformance(t *testing.T) {
	nictest.Run(t, func(t *testing.T, c nictest.Config) nictest.Harness {
		near, far := Pair(c.MTU, c.Options.Queues)
		t.Cleanup(func() { require.NoError(t, far.Close()) })
		return nictest.Harness{Link: near, Wire: nictest.LinkWire(far), InMemory: true}
	})
}

func TestMemoryOfTheWrongSizeIsRefused(t *testing.T) {
	for _, size := range []int{0, 4096, Size(ringmem.MinData) + 1, Size(3 * ringmem.MinData)} {
		_, err := NewQueue(make([]byte, size), Left, nil)
		require.ErrorContains(t, err, "ring.Size", "%d bytes", size)
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(uint32(64), []byte{10})
	f.Add(uint32(1<<31), []byte{0xff, 0xff, 0xff, 0xff})
	f.Add(uint32(3), []byte{0xfe, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, head uint32, records []byte) {
		q, err := NewQueue(make([]byte, Size(ringmem.MinData)), Left, nil)
		require.NoError(t, err)
		copy(q.rx.data, records)
		q.rx.head.Store(head)
		batch := make([]nic.Frame, 64)
		for range ringmem.MinData / ringmem.Align {
			n, err := q.Receive(batch)
			if n == 0 || err != nil {
				return
			}
			for _, frame := range batch[:n] {
				require.LessOrEqual(t, len(frame.Data), nic.MaxSuperFrame)
			}
		}
		t.Fatal("more frames than the ring can hold")
	})
}
