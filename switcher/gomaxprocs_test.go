package switcher

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyALoneProcessorGetsASpareAndOnlyForAWhile(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, procs := range []int{1, 2, 3} {
		runtime.GOMAXPROCS(procs)
		first, second := raiseGOMAXPROCS(), raiseGOMAXPROCS()
		first()
		require.Equal(t, max(procs, 2), runtime.GOMAXPROCS(0))
		second()
		require.Equal(t, procs, runtime.GOMAXPROCS(0))
	}
}
