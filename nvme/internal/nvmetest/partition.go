package nvmetest

import (
	"bytes"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/nvme"
)

// TwoPartitions is a script for sfdisk, for a disk of at least 4 MiB.
const TwoPartitions = "label: gpt\nstart=1MiB, size=1MiB, name=first\nstart=2MiB, size=1MiB\n"

// Partition has sfdisk write a table to an image.
func Partition(t testing.TB, image, script string) {
	t.Helper()
	const sfdisk = "/sbin/sfdisk"
	testenv.NeedPrograms(t, sfdisk)
	cmd := exec.Command(sfdisk, "--quiet", "--no-tell-kernel", "--no-reread", image)
	cmd.Stdin = strings.NewReader(script)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// SharePartitions checks that two openers can hold the [TwoPartitions] of the disk at url, and that they keep all others out.
func SharePartitions(t *testing.T, url string) {
	t.Helper()
	var held []*nvme.Device
	for i, option := range []string{"?partition=1", "?partition=2"} {
		dev, err := nvme.Open(url + option)
		require.NoError(t, err)
		defer dev.Close()
		held = append(held, dev)
		require.EqualValues(t, 1<<20, dev.Size())
		_, err = dev.WriteAt(bytes.Repeat([]byte{byte(i + 1)}, 1<<20), 0)
		require.NoError(t, err)
		_, err = dev.WriteAt([]byte{9}, 1<<20)
		require.ErrorIs(t, err, syscall.EINVAL)
	}
	for _, taken := range []string{url, url + "?partition=2"} {
		_, err := nvme.Open(taken)
		assert.ErrorIs(t, err, syscall.EBUSY, taken)
	}
	found, err := nvme.Config{}.Inspect(url)
	require.NoError(t, err)
	assert.Equal(t, []nvme.Partition{held[0].Partition(), held[1].Partition()}, found.Partitions)
	for _, dev := range held {
		require.NoError(t, dev.Close())
	}

	whole, err := nvme.Open(url)
	require.NoError(t, err)
	defer whole.Close()
	_, err = nvme.Open(url + "?partition=1")
	assert.ErrorIs(t, err, syscall.EBUSY)
	got := make([]byte, 2<<20+2)
	_, err = whole.ReadAt(got, 1<<20-1)
	require.NoError(t, err)
	want := bytes.Join([][]byte{{0}, bytes.Repeat([]byte{1}, 1<<20), bytes.Repeat([]byte{2}, 1<<20), {0}}, nil)
	assert.True(t, bytes.Equal(want, got), "each partition has its own bytes, and none lie outside")
}
