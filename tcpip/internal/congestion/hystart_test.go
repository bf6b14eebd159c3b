package congestion

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/segment"
)

// RFC 9406 section 4.2.
func TestHyStart(t *testing.T) {
	for name, c := range map[string]struct {
		rounds []rtt.Microseconds // in milliseconds
		growth int
		over   bool
	}{
		"steady":          {[]rtt.Microseconds{40, 40, 44, 48}, 1000, false},
		"a queue builds":  {[]rtt.Microseconds{40, 45}, 250, false},
		"it was jitter":   {[]rtt.Microseconds{40, 45, 41}, 1000, false},
		"four more":       {[]rtt.Microseconds{40, 45, 45, 45, 45, 45}, 250, false},
		"the queue stays": {[]rtt.Microseconds{40, 45, 45, 45, 45, 45, 45}, 250, true},
	} {
		var h hyStart
		una, over := segment.Seq(0), false
		for _, sample := range c.rounds {
			for range 10 {
				una++
				over = h.sample(1000*sample, una, una+9)
			}
		}
		assert.Equal(t, c.growth, h.growth(1000), name)
		assert.Equal(t, c.over, over, name)
	}
}
