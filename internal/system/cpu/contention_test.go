package cpu

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOneSlowYieldIsNoContention(t *testing.T) {
	var c Contention
	slowYieldAt := func(began time.Duration) bool {
		c.Yielded(began, began+time.Millisecond)
		return c.Holds(began + time.Millisecond)
	}
	assert.False(t, slowYieldAt(time.Second))
	assert.False(t, slowYieldAt(2*time.Second))
	assert.True(t, slowYieldAt(2*time.Second+5*time.Millisecond))
	end := time.Duration(c.until.Load())
	assert.False(t, c.Holds(end))
	assert.True(t, slowYieldAt(end+time.Millisecond), "the other process is still there")
}
