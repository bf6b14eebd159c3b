package file_test

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

func partitionedImage(t *testing.T, script string) string {
	t.Helper()
	image := nvmetest.NewImage(t, t.TempDir(), 20<<20)
	nvmetest.Partition(t, image, script)
	return image
}

func TestTwoOpenersHoldTwoPartitions(t *testing.T) {
	t.Parallel()
	nvmetest.SharePartitions(t, partitionedImage(t, nvmetest.TwoPartitions))
}

func TestAPartitionConforms(t *testing.T) {
	image := partitionedImage(t, "label: dos\nstart=1MiB, size=1MiB\nstart=3MiB, size=16MiB\n")
	nvmetest.Run(t, nvmetest.Target{URL: image + "?partition=2", Light: true, ReadBack: func(p []byte, off int64) error {
		return nvmetest.ReadImage(image)(p, 3<<20+off)
	}})
}

func TestQEMUIsKeptFromAnImageWithAPartitionInUse(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "qemu-io")
	image := partitionedImage(t, nvmetest.TwoPartitions)
	open(t, image+"?partition=1")
	output, err := exec.Command("qemu-io", "-f", "raw", "-c", "write 0 512", image).CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(output), "lock")
}

func TestAPartitionThatTheKernelUsesIsRefused(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "partx")
	loop := newLoop(t, partitionedImage(t, nvmetest.TwoPartitions), "512")
	_ = exec.Command("partx", "--add", loop).Run()
	t.Cleanup(func() { _ = exec.Command("partx", "--delete", loop).Run() })
	mounted, err := os.OpenFile(loop+"p1", os.O_RDONLY|os.O_EXCL, 0) // as a mount does
	if err != nil {
		t.Skip("the kernel makes no device files for partitions here:", err)
	}
	defer mounted.Close()
	_, err = nvme.Open(loop + "?partition=1")
	require.ErrorIs(t, err, syscall.EBUSY)
	assert.ErrorContains(t, err, "unmount")
	open(t, loop+"?partition=2")
	_, err = os.OpenFile(loop+"p2", os.O_RDONLY|os.O_EXCL, 0)
	assert.ErrorIs(t, err, syscall.EBUSY)
}

func TestAnImageKeepsItsSpaceWithoutDiscards(t *testing.T) {
	t.Parallel()
	dev := open(t, nvmetest.NewImage(t, t.TempDir(), 1<<20)+"?discard=false")
	_, err := dev.WriteAt([]byte("kept"), 0)
	require.NoError(t, err)
	require.NoError(t, dev.Discard(0, 1<<20))
	got := make([]byte, 4)
	_, err = dev.ReadAt(got, 0)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(got))
}
