package writelog

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
)

// The model is a disk of one-byte blocks with a cache, and flushes that are answered late.
func TestReplayRestoresEveryAcknowledgedChange(t *testing.T) {
	const size = 64
	apply := func(disk *[size]byte, c block.Command) {
		copy(disk[c.Offset:], c.Data)
		clear(disk[c.Offset:][:c.Length])
	}
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		j := New(48, 12)
		var cache, medium [size]byte
		var marks []uint64
		for step := range 300 {
			c := block.Command{Op: block.WriteZeroes, FUA: random.IntN(4) == 0, Offset: random.Int64N(size - 12), Length: 1 + random.Int64N(12)}
			if random.IntN(4) > 0 {
				c.Op, c.Data, c.Length = block.Write, bytes.Repeat([]byte{byte(step)}, int(c.Length)), 0
				c.Data[0]++
			}
			ok, crowded := j.Reserve(&c)
			if ok {
				apply(&cache, c)
				if c.FUA {
					apply(&medium, c)
				}
				j.Settle(&c, true)
			}
			if crowded {
				marks, medium = append(marks, j.Mark()), cache
			}
			if len(marks) > 0 && random.IntN(3) == 0 {
				require.NoError(t, j.Flushed(marks[0]))
				marks = marks[1:]
			}

			restarted := medium
			var touched [size]bool
			for _, c := range j.changes() {
				apply(&restarted, c)
				for at := range int(c.Length) + len(c.Data) {
					require.False(t, touched[int(c.Offset)+at], "seed %d: a block is replayed twice", seed)
					touched[int(c.Offset)+at] = true
				}
			}
			require.Equal(t, cache, restarted, "seed %d, step %d", seed, step)
		}
	}
}
