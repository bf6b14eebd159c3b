//go:build ignore

package buffer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPoolKeepsOnlyWhatIsInUse(t *testing.T) {
	s := newScript(t)
	busy, idle := s.pool.get(1), s.pool.get(1024)
	s.pool.put(idle)
	s.pool.put(busy)
	for range 3 * trimInterval / time.Second {
		s.pool.put(s.pool.get(1))
		s.wait(time.Second)
	}
	require.Len(t, s.pool.classes[0].free, 1)
	assert.Same(t, &busy[0], &s.pool.classes[0].free[0][0])
	s.wait(3 * trimInterval)
	requireEmpty(t, s.Stack)
}
