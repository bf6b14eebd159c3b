package buffer

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/connmem"
)

func TestSendQueueAgreesWithASlice(t *testing.T) {
	random, p := rand.New(rand.NewPCG(1, 2)), newPool()
	var q SendQueue
	var model []byte
	var place, refs, tails int
	for range 20_000 {
		if random.IntN(4) == 0 {
			place = random.IntN(1 << 19)
		}
		data := streamAt(place, 1+random.IntN(3*MinBlobRef))
		switch op := random.IntN(10); {
		case op < 2:
			n := random.IntN(len(model) + 1)
			if op == 0 && random.IntN(4) == 0 {
				n = len(model)
			}
			q.Discard(p, n)
			model = model[n:]
		case op < 7 && q.AppendBlob(p, connmem.Blob{Bytes: data}):
			model, place, refs = append(model, data...), place+len(data), refs+1
		default:
			first, second := q.Extend(p, len(data))
			copy(second, data[copy(first, data):])
			model = append(model, data...)
		}
		require.Equal(t, len(model), q.length)
		if len(model) == 0 {
			require.Equal(t, SendQueue{}, q, "an empty queue holds nothing")
			continue
		}
		offset := random.IntN(len(model))
		got := make([]byte, 1+random.IntN(len(model)-offset))
		q.Read(got, offset)
		require.True(t, bytes.Equal(model[offset:][:len(got)], got))
		tail := q.BlobTail(offset, len(got)).Bytes
		require.True(t, bytes.HasSuffix(got, tail))
		tails += min(len(tail), 1)
	}
	require.Greater(t, min(refs, tails), 1000)
}
