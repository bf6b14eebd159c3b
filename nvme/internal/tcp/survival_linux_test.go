package tcp_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/dyingwriter"
	"github.com/duet/duet/internal/testkit/testdisk"
)

func TestWritesToAVolumeOutliveTheProgram(t *testing.T) {
	t.Parallel()
	contents, err := os.ReadFile(testdisk.Format(t, diskSize, 1024))
	require.NoError(t, err)
	g := newTarget(t, profile{})
	g.locked(func() {
		copy(g.cache, contents)
		copy(g.medium, contents)
	})
	dyingwriter.RunEach(t, dyingwriter.Trial{URL: g.url()}, 2)
}
