package libos

import (
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheBudgetFollowsTheTightestLimit(t *testing.T) {
	machine := memlimit.Limit(16 << 30)
	unlimited := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	assert.EqualValues(t, 2<<30, defaultBudget(machine, unlimited))
	assert.Equal(t, 64<<20, defaultBudget(machine, memlimit.Limit(512<<20)), "a container")
	assert.Equal(t, minBudget, defaultBudget(machine, memlimit.Limit(16<<20)))

	defer debug.SetMemoryLimit(debug.SetMemoryLimit(8 << 30))
	assert.Equal(t, 1<<30, defaultBudget(machine, unlimited), "GOMEMLIMIT")
}

func TestTheBudgetAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]int{"64MiB": 64 << 20, " 1 gib\r\n": 1 << 30, "100MB": 100e6, "8388608": 8 << 20} {
		t.Setenv("DUET_MEMORY", text)
		config, err := ConfigFromEnv()
		require.NoError(t, err)
		s, err := config.parse()
		require.NoError(t, err)
		assert.Equal(t, want, s.budget(), text)
	}
}
