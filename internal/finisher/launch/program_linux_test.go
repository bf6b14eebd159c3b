package launch

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShowsExit(t *testing.T) {
	own, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	assert.False(t, showsExit(string(own)))
	assert.False(t, showsExit("VmSize:\t4 kB\nShdPnd:\t0000000000004000\n"), "SIGTERM may be handled")
	assert.True(t, showsExit("VmSize:\t4 kB\nShdPnd:\t0000000000000100\n"))
	assert.True(t, showsExit("VmSize:\t4 kB\nCoreDumping:\t1\n"))
	assert.True(t, showsExit("State:\tZ (zombie)\n"))
}

func FuzzShowsExit(f *testing.F) {
	f.Add("VmSize:\t4 kB\nSigPnd:\tz")
	f.Fuzz(func(t *testing.T, status string) {
		assert.True(t, showsExit(status+"\nShdPnd:\t100\n"))
	})
}
