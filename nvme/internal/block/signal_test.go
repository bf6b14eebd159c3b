package block

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEndOutranksFire(t *testing.T) {
	for range 64 { // a select chooses at random
		s := NewSignal()
		s.Fire()
		require.NoError(t, s.Wait())
		s.Fire()
		s.End()
		require.ErrorIs(t, s.Wait(), os.ErrClosed)
	}
}
