package tcp_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/nvmetest"
)

func TestTwoOpenersHoldTwoPartitions(t *testing.T) {
	t.Parallel()
	image := nvmetest.NewImage(t, t.TempDir(), diskSize)
	nvmetest.Partition(t, image, nvmetest.TwoPartitions)
	contents, err := os.ReadFile(image)
	require.NoError(t, err)
	g := newTarget(t, profile{})
	g.locked(func() {
		copy(g.cache, contents)
		copy(g.medium, contents)
	})
	nvmetest.SharePartitions(t, g.url())
}
