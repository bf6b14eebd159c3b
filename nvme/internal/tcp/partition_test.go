package tcp_test

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/snapshot"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

func TestTwoOpenersHoldTwoPartitions(t *testing.T) {
	t.Parallel()
	image := nvmetest.NewImage(t, t.TempDir(), diskSize)
	nvmetest.Partition(t, image, nvmetest.TwoPartitions)
	contents, err := os.ReadFile(image)
	require.NoError(t, err)
	nvmetest.SharePartitions(t, targetWith(t, contents).url())
}

func targetWith(t *testing.T, contents []byte) *target {
	g := newTarget(t, profile{})
	g.locked(func() {
		copy(g.cache, contents)
		copy(g.medium, contents)
	})
	return g
}

func TestAnOpenVolumeIsFoundByItsURL(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("snapshots need Linux")
	}
	t.Parallel()
	g := targetWith(t, testdisk.Empty())
	fsys, err := ext4.Config{Volatile: true}.Open(g.open("digests"))
	require.NoError(t, err)
	defer fsys.Close()
	s, err := snapshot.Take(g.url())
	require.NoError(t, err)
	defer s.Close()
	require.Equal(t, "tcp", s.Describe().Info.Transport)
	old, err := ext4.Config{ReadOnly: true}.Open(s)
	require.NoError(t, err)
	defer old.Close()
	require.Equal(t, fsys.Usage().UUID, old.Usage().UUID)
}
