package file_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

// anywhere are the options that need nothing of the machine.
const anywhere = "?io=plain&direct=false"

func TestPlainConforms(t *testing.T) {
	path := nvmetest.NewImage(t, t.TempDir(), 16<<20)
	nvmetest.Run(t, nvmetest.Target{URL: path + anywhere, BlockSize: 512, Light: true, ReadBack: nvmetest.ReadImage(path)})
}

func open(t *testing.T, url string) *nvme.Device {
	t.Helper()
	dev, err := nvme.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = dev.Close() })
	return dev
}

func TestReadersShareAndWritersDoNot(t *testing.T) {
	writer := nvmetest.NewImage(t, t.TempDir(), 1<<20) + anywhere
	reader := writer + "&readonly"
	first, second := open(t, reader), open(t, reader)
	_, err := nvme.Open(writer)
	assert.ErrorIs(t, err, syscall.EBUSY)
	require.NoError(t, first.Close())
	require.NoError(t, second.Close())

	open(t, writer)
	_, err = nvme.Open(reader)
	assert.ErrorIs(t, err, syscall.EBUSY)
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	dir := t.TempDir()
	empty, pipe := nvmetest.NewImage(t, dir, 0), filepath.Join(dir, "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	for url, want := range map[string]string{
		dir + "/absent":       "no such file",
		dir:                   "not a file or a block device",
		pipe:                  "not a file or a block device",
		empty + anywhere:      "less than a block",
		empty + "?io=fast":    `unknown option "io=fast"`,
		empty + "?block=1024": "block=512|4096",
	} {
		_, err := nvme.Open(url)
		assert.ErrorContains(t, err, want)
	}
}

func TestPartOfABlockAtTheEndIsLeftOut(t *testing.T) {
	path := nvmetest.NewImage(t, t.TempDir(), 10000)
	assert.EqualValues(t, 8192, open(t, path+anywhere+"&block=4096").Size())
}

func testShrunkFile(t *testing.T, path, options string) {
	dev := open(t, path+options)
	require.NoError(t, os.Truncate(path, 8192))
	_, err := dev.ReadAt(make([]byte, 16384), 0)
	assert.ErrorIs(t, err, block.StatusOutOfRange)
}

func TestPlainReadOfAShrunkFileFails(t *testing.T) {
	testShrunkFile(t, nvmetest.NewImage(t, t.TempDir(), 1<<20), anywhere)
}
