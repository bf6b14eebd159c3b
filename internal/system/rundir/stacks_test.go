package rundir

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGivenFolderIsNeverLeft(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	var tried []string
	err := Place(dir, func(folder string) error {
		tried = append(tried, folder)
		return &fs.PathError{Path: folder, Err: fs.ErrPermission}
	})
	assert.Equal(t, &fs.PathError{Path: dir, Err: fs.ErrPermission}, err)
	assert.DirExists(t, dir)
	assert.Equal(t, []string{dir, filepath.Join(dir, Programs)}, tried)
	own, others := Stacks(dir)
	assert.Equal(t, tried, own)
	assert.Empty(t, others)
}

func TestProgramsFolderIsStickyUnlessItWasThere(t *testing.T) {
	dir := t.TempDir()
	for _, want := range []fs.FileMode{0o777 | fs.ModeSticky, 0o700} {
		require.NoError(t, MakePrograms(dir))
		info, err := os.Stat(filepath.Join(dir, Programs))
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode()&(fs.ModePerm|fs.ModeSticky))
		require.NoError(t, os.Chmod(filepath.Join(dir, Programs), 0o700))
	}
}

func TestAPlantedLinkIsNoPrivateFolder(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink(dir, filepath.Join(dir, "link")))
	assert.False(t, makePrivate(filepath.Join(dir, "link")))
	assert.True(t, makePrivate(filepath.Join(dir, "new")))
}

func TestAUsersFolderIsARealOneOfThatUser(t *testing.T) {
	dir, self := t.TempDir(), os.Geteuid()
	path := func(kind string, uid int) string { return filepath.Join(dir, fmt.Sprint(kind, uid)) }
	require.NoError(t, os.Mkdir(path("real", self), 0o700))
	require.NoError(t, os.Mkdir(path("real", self+1), 0o700))
	require.NoError(t, os.Symlink(path("real", self), path("link", self)))
	assert.Equal(t, map[int]string{self: path("real", self)}, maps.Collect(userFolders(dir+"/real*", dir+"/link*")))
}

func TestForeseeingMakesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	folder, err := Foresee(dir)
	require.NoError(t, err)
	assert.Equal(t, dir, folder)
	assert.NoDirExists(t, filepath.Dir(dir))
	_, err = Foresee(filepath.Join(os.DevNull, "duet"))
	assert.ErrorContains(t, err, "not a directory")
}
