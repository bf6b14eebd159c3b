package nictest

import (
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

func testEveryQueueReceives(f *fixture) {
	// With this many flows, a fair hash leaves one of four queues out once in 10^31 runs.
	const flows = 256
	queues := f.Link.Queues()
	counts := make([]int, len(queues))
	for flow := range flows {
		want := f.inbound(flow, flow, minFrame)
		f.inject(want)
		f.until("a frame on any queue", func() bool {
			for i, q := range queues {
				if got := f.poll(q, 1); len(got) > 0 {
					require.Equal(f, want, got[0].Data)
					counts[i]++
					return true
				}
			}
			return false
		})
	}
	assert.NotContains(f, counts, 0, "frames per queue")
}

// The queues transmit at once, each from its own goroutine.
func testEveryQueueTransmits(f *fixture) {
	queues := f.Link.Queues()
	want := make([][][]byte, len(queues))
	for i := range queues {
		for j := range window {
			want[i] = append(want[i], f.outbound(i, i*window+j, 200))
		}
	}
	var senders sync.WaitGroup
	defer senders.Wait()
	for i, q := range queues {
		senders.Go(func() {
			deadline := time.Now().Add(patience)
			for left, pending := want[i], false; (len(left) > 0 || pending) && time.Now().Before(deadline); {
				if len(left) > 0 && copy(q.Stage(len(left[0]), nic.Offload{}), left[0]) > 0 {
					left = left[1:]
				}
				var err error
				if pending, err = q.Flush(); !assert.NoError(f, err) {
					return
				}
			}
		})
	}
	got := make([][][]byte, len(queues))
	for _, frame := range f.capture(len(queues) * window) {
		i := numberOf(frame) / window % len(queues)
		got[i] = append(got[i], frame)
	}
	for i := range queues {
		f.same(want[i], got[i])
	}
}
