package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// A recyclingQueue has room for one frame, which it wipes as soon as it may.
type recyclingQueue struct {
	nic.Queue
	space [8]byte
}

func (q *recyclingQueue) Stage(size int, _ nic.Offload) []byte {
	if clear(q.space[:]); size > len(q.space) {
		return nil
	}
	return q.space[:size]
}

func (q *recyclingQueue) Flush() (bool, error) {
	clear(q.space[:])
	return false, nil
}

type recyclingGatherer struct{ *recyclingQueue }

func (q recyclingGatherer) StageHead(size int, _ []byte, offload nic.Offload) []byte {
	return q.Stage(size, offload)
}

func TestATapRecordsFramesOnceTheyAreFilledIn(t *testing.T) {
	l, plain, r := new(Loop), new(recyclingQueue), capture.NewRecorder(capture.Options{})
	assert.Same(t, plain, l.tapped(plain), "nothing is in the way while nobody captures")

	l.recorders = []*capture.Recorder{r}
	assert.NotImplements(t, (*driver.Gatherer)(nil), l.tapped(plain))
	q := l.tapped(recyclingGatherer{plain})
	copy(q.Stage(5, nic.Offload{}), "first")
	assert.Nil(t, q.Stage(9, nic.Offload{}))
	copy(q.(driver.Gatherer).StageHead(4, []byte("tail"), nic.Offload{}), "head")
	for range 2 {
		_, _ = q.Flush()
	}
	var got []string
	batch, _ := r.Take()
	for p, err := range capture.Packets(batch) {
		require.NoError(t, err)
		got = append(got, string(p.Data))
	}
	assert.Equal(t, []string{"first", "headtail"}, got)
}
