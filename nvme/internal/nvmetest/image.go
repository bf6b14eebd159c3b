package nvmetest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// NewImage makes a sparse file in dir, and returns its path.
func NewImage(t testing.TB, dir string, size int64) string {
	t.Helper()
	path := filepath.Join(dir, "disk.img")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, size))
	return path
}

// ReadImage is the Target.ReadBack of a target that keeps its disk in a file.
func ReadImage(path string) func(p []byte, off int64) error {
	return func(p []byte, off int64) error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = f.ReadAt(p, off)
		return err
	}
}
