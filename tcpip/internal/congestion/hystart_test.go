//go:build ignore

package congestion

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// RFC 9406 section 4.2.
func TestHyStart(t *testing.T) {
	for name, c := range map[string]struct {
		rounds []microseconds // in milliseconds
		growth int
		over   bool
	}{
		"steady":          {[]microseconds{40, 40, 44, 48}, 1000, false},
		"a queue builds":  {[]microseconds{40, 45}, 250, false},
		"it was jitter":   {[]microseconds{40, 45, 41}, 1000, false},
		"four more":       {[]microseconds{40, 45, 45, 45, 45, 45}, 250, false},
		"the queue stays": {[]microseconds{40, 45, 45, 45, 45, 45, 45}, 250, true},
	} {
		var h hyStart
		una, over := seq(0), false
		for _, rtt := range c.rounds {
			for range 10 {
				una++
				over = h.sample(1000*rtt, una, una+9)
			}
		}
		assert.Equal(t, c.growth, h.growth(1000), name)
		assert.Equal(t, c.over, over, name)
	}
}
