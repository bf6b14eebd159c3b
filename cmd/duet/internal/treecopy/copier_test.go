package treecopy

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANewTreeIsPrivateUntilItIsComplete(t *testing.T) {
	source, destination := t.TempDir(), t.TempDir()
	require.NoError(t, errors.Join(os.WriteFile(source+"/file", []byte("text"), 0o644), os.Chmod(source, 0o750), os.Chmod(destination, 0o755)))
	open := func(dir string) Tree {
		tree, err := OpenHost(dir)
		require.NoError(t, err)
		t.Cleanup(func() { _ = tree.Close() })
		return tree
	}
	c := Copier{From: open(source), To: open(destination), Ignore: func(string, fs.FileInfo) bool { return false }}
	c.Failed = func(name string, err error) { assert.NoError(t, err, name) }
	var modes []fs.FileMode
	c.Progress = func(int) {
		if info, err := c.To.Lstat("."); assert.NoError(t, err) {
			modes = append(modes, info.Mode().Perm())
		}
	}
	top, err := os.Stat(source)
	require.NoError(t, err)
	require.NoError(t, c.CopyTree(t.Context(), top))
	c.Progress(0)
	assert.Equal(t, []fs.FileMode{0o700, 0o750}, modes)
}
