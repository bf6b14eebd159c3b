//go:build linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProgramsCrossCompile(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the standard library twice")
	}
	t.Parallel()
	dependOnSources()
	for _, system := range []string{"darwin", "linux"} {
		t.Run(system+"-arm64", func(t *testing.T) {
			env := []string{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=arm64"}
			require.NoError(t, goBuild(env, "-gcflags=all=-N -l", "-ldflags=-s -w", "-o", t.TempDir(), "./examples/...", "./cmd/..."))
		})
	}
}
