package fifo

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOrderSurvivesGrowthWhileWrapped(t *testing.T) {
	var q Queue[int]
	pushed, popped := 0, 0
	for range 100 {
		for range 3 {
			q.Push(pushed)
			pushed++
		}
		for range 2 {
			require.Equal(t, popped, q.Pop())
			popped++
		}
	}
	require.Equal(t, 100, q.Len())
}
