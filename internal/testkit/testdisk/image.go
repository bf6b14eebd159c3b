package testdisk

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/nvme"
)

// empty is 4 MiB after: mke2fs -t ext4 -b 1024 -I 256 -N 256 -L example
//
//go:embed empty.img.gz
var empty []byte

// Empty returns a small new volume, for examples and fuzzers, which cannot rely on mke2fs.
func Empty() []byte {
	r, _ := gzip.NewReader(bytes.NewReader(empty))
	image, _ := io.ReadAll(r)
	return image
}

// Tool runs a program of e2fsprogs, which must succeed, and returns its output.
func Tool(t testing.TB, name string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		name = filepath.Join("/sbin", name) // only root has it on PATH
	}
	testenv.NeedPrograms(t, name)
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, "%s %v:\n%s", name, args, output)
	return string(output)
}

// Format returns the path of a new image. The options are further ones for mke2fs.
func Format(t testing.TB, size int64, blockSize int, options ...string) string {
	t.Helper()
	image := filepath.Join(t.TempDir(), "disk.img")
	require.NoError(t, os.WriteFile(image, nil, 0o600))
	require.NoError(t, os.Truncate(image, size))
	Tool(t, "mke2fs", append(options, "-q", "-t", "ext4", "-I", "256", "-b", strconv.Itoa(blockSize), image)...)
	return image
}

// Check requires that e2fsck finds nothing to mend.
func Check(t testing.TB, image string) {
	t.Helper()
	require.NotContains(t, Tool(t, "e2fsck", "-fn", image), "? no") // it forgives some faults in its exit code
}

// With opens an image for the length of use.
func With(t testing.TB, image string, use func(*ext4.FS)) {
	t.Helper()
	dev, err := nvme.Open("file:" + image)
	require.NoError(t, err)
	defer dev.Close()
	fsys, err := ext4.Config{Volatile: true}.Open(dev)
	require.NoError(t, err)
	defer fsys.Close() // for a use that fails
	use(fsys)
	require.NoError(t, fsys.Close())
}
