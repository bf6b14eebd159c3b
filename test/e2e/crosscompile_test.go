//go:build linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// One build covers another system and another processor. Linux on arm64 is built by make dist.
func TestProgramsCrossCompile(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the standard library again")
	}
	t.Parallel()
	dependOnSources()
	env := []string{"CGO_ENABLED=0", "GOOS=darwin", "GOARCH=arm64"}
	require.NoError(t, goBuild(env, "-gcflags=all=-N -l", "-ldflags=-s -w", "-o", t.TempDir(), "./examples/...", "./cmd/..."))
}
