package nvme

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPoolGivesTheFirstRunThatFits(t *testing.T) {
	const pages = 200
	random := rand.New(rand.NewPCG(1, 2))
	p, model := newPool(make([]byte, pages*pageSize)), []byte(strings.Repeat(".", pages))
	var held [][]byte
	mark := func(b []byte, as string) {
		copy(model[offsetIn(p.memory, b)/pageSize:], strings.Repeat(as, roundUp(len(b), pageSize)/pageSize))
	}
	for range 5000 {
		if len(held) > 0 && random.IntN(2) == 0 {
			i := random.IntN(len(held))
			p.give(held[i])
			p.give(held[i]) // twice does no harm
			mark(held[i], ".")
			held = slices.Delete(held, i, i+1)
			continue
		}
		size := 1 + random.IntN(pages*pageSize>>random.IntN(8))
		b, want := p.take(size), strings.Index(string(model), strings.Repeat(".", roundUp(size, pageSize)/pageSize))
		if want < 0 {
			require.Nil(t, b)
			continue
		}
		require.Equal(t, size, cap(b))
		require.EqualValues(t, want*pageSize, offsetIn(p.memory, b))
		mark(b, "x")
		held = append(held, b)
	}
}

func TestAllocRefusesAndFreeForgives(t *testing.T) {
	dev := newFake(plainInfo).device(t)
	all, err := dev.Alloc(1 << 20)
	require.NoError(t, err)
	for _, b := range [][]byte{nil, all[1:], all[pageSize:], all[len(all):], make([]byte, pageSize)} {
		dev.Free(b)
	}
	for size, want := range map[int]error{1: syscall.ENOMEM, math.MaxInt: syscall.ENOMEM, 0: syscall.EINVAL, -1: syscall.EINVAL} {
		_, err = dev.Alloc(size)
		assert.ErrorIs(t, err, want)
	}
	dev.Free(all[:1])
	_, err = dev.Alloc(1 << 20)
	assert.NoError(t, err)
}
