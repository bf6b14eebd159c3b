package plot

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnAxisHoldsEveryValue(t *testing.T) {
	p := Panel{Series: []Series{{Points: []Point{{0, 12}, {1, 2300}, {2, 0}}}}}
	assert.Equal(t, []float64{0, 500, 1000, 1500, 2000, 2500}, p.axis().ticks)
	assert.InDelta(t, 0.4, p.axis().share(1000), 1e-9)

	p.Kind = LogLines
	assert.InDeltaSlice(t, []float64{10, 100, 1000, 10000}, p.axis().ticks, 1e-6)
	assert.InDelta(t, 2.0/3, p.axis().share(1000), 1e-9)
	assert.Zero(t, p.axis().share(0))

	assert.Zero(t, Panel{Kind: LogLines}.axis().share(0))
}
