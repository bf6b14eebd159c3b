package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
)

func statOf(t *testing.T, path ...string) fs.FileInfo {
	t.Helper()
	info, err := os.Lstat(filepath.Join(path...))
	require.NoError(t, err)
	return info
}

func allocated(t *testing.T, path ...string) int64 {
	t.Helper()
	return statOf(t, path...).Sys().(*syscall.Stat_t).Blocks * 512
}

func namesIn(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestDiskCopiesATreeInAndOut(t *testing.T) {
	t.Parallel()
	image, source, out := testdisk.Format(t, 32<<20, 4096), t.TempDir(), filepath.Join(t.TempDir(), "new", "out")
	root, err := os.OpenRoot(source)
	require.NoError(t, err)
	defer root.Close()
	testdisk.Write(t, root, ".", testdisk.Tree(1, 40))
	then := time.Unix(1e9, 123456789)
	require.NoError(t, errors.Join(
		root.Link("a/4097", "many/second name"), root.WriteFile(partialName, []byte("a name like any other"), 0o600),
		root.Chmod("a/1", 0o755|fs.ModeSetuid), root.Chtimes("a/b", then, then), root.Chmod(".", 0o751),
	))
	sparse, err := root.Create("sparse")
	require.NoError(t, err)
	_, err = sparse.WriteAt([]byte("middle"), 20<<20)
	require.NoError(t, errors.Join(err, sparse.Truncate(40<<20), sparse.Close()))
	want := testdisk.Describe(t, root.FS(), ".")

	for range 2 { // the second time, every file replaces another
		assert.Empty(t, mustDisk(t, "", "put", image, "/x/tree", source))
		assert.Empty(t, mustDisk(t, "", "get", image, "/x/tree", out))
	}
	assert.Equal(t, want, testdisk.Describe(t, os.DirFS(out), "."))
	assert.True(t, os.SameFile(statOf(t, out, "a/4097"), statOf(t, out, "many/second name")))
	assert.Less(t, allocated(t, out, "sparse"), int64(1<<20))
	assert.Equal(t, statOf(t, source).Mode(), statOf(t, out).Mode())
	for _, name := range []string{"a/b", "short-link"} {
		assert.Equal(t, statOf(t, source, name).ModTime(), statOf(t, out, name).ModTime(), name)
	}
	testdisk.Check(t, image)
	assert.Equal(t, "a name like any other", mustDisk(t, "", "get", image, "/x/tree/"+partialName))
}

func TestDiskCopiesOneFile(t *testing.T) {
	t.Parallel()
	image, dir := testdisk.Format(t, 8<<20, 1024), t.TempDir()
	source := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(source, []byte("text"), 0o640))
	mustDisk(t, "", "put", image, "/d/renamed", source)
	mustDisk(t, "", "put", image, "/d", source)
	assert.Regexp(t, `^-rw-r----- .* file\n-rw-r----- .* renamed\n$`, mustDisk(t, "", "ls", image, "d"))
	mustDisk(t, "", "get", image, "/d/renamed", dir)
	mustDisk(t, "", "get", image, "/d/renamed", filepath.Join(dir, "third"))
	mustDisk(t, "", "get", image, "/d/renamed", os.DevNull)
	files := testdisk.Describe(t, os.DirFS(dir), ".")
	assert.Equal(t, map[string]string{"file": files["file"], "renamed": files["file"], "third": files["file"]}, files)
}

func TestDiskPutGoesOnPastWhatItCannotCopy(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 8<<20, 1024)
	dir := filepath.Dir(image)
	require.NoError(t, errors.Join(syscall.Mkfifo(dir+"/a-pipe", 0o600), os.WriteFile(dir+"/last", nil, 0o600)))
	output, err := runDisk(nil, "put", image, "/", dir)
	assert.ErrorContains(t, err, "1 name could not be copied")
	assert.Contains(t, output, "a-pipe: pipes, sockets and devices are not copied")
	out := t.TempDir()
	mustDisk(t, "", "get", image, "/", out)
	assert.Equal(t, []string{"last"}, namesIn(t, out), "neither the image itself nor an empty lost+found is copied")
}

func TestDiskGetDoesNotReplaceTheImage(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 8<<20, 1024)
	dir, name := filepath.Split(image)
	mustDisk(t, "text", "put", image, name)
	_, err := runDisk(nil, "get", image, name, dir)
	assert.ErrorContains(t, err, "would replace the disk itself")
	output, err := runDisk(nil, "get", image, "/", dir)
	assert.ErrorContains(t, err, "1 name could not be copied")
	assert.Contains(t, output, "would replace the disk itself")
	assert.Equal(t, "text", mustDisk(t, "", "get", image, name))
}

func TestDiskGetWritesNothingOutsideItsDestination(t *testing.T) {
	t.Parallel()
	image, parent := testdisk.Format(t, 8<<20, 1024, "-O", "^metadata_csum"), t.TempDir()
	outside, out := filepath.Join(parent, "outside"), filepath.Join(parent, "out")
	require.NoError(t, errors.Join(
		os.Mkdir(outside, 0o700), os.Mkdir(out, 0o700), os.WriteFile(outside+"/victim", []byte("old"), 0o600),
		os.Symlink(outside, out+"/was-link"), os.Symlink(outside+"/victim", out+"/soft"), os.Link(outside+"/victim", out+"/hard"),
	))
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, errors.Join(fsys.Symlink(outside, "twice-one"), fsys.Mkdir("twice-two", 0o777), fsys.Mkdir("was-link", 0o777)))
		for _, name := range []string{"twice-two/new", "was-link/new", "soft", "hard", "good", "d/slashed-name"} {
			require.NoError(t, errors.Join(fsys.MkdirAll(filepath.Dir(name), 0o777), fsys.WriteFile(name, []byte("new"), 0o777)))
		}
	})
	contents, err := os.ReadFile(image)
	require.NoError(t, err)
	contents = bytes.ReplaceAll(contents, []byte("twice-two"), []byte("twice-one"))
	contents = bytes.ReplaceAll(contents, []byte("slashed-name"), []byte("../../escape"))
	require.NoError(t, os.WriteFile(image, contents, 0o600))
	before := testdisk.Describe(t, os.DirFS(outside), ".")

	_, err = runDisk(nil, "get", image, "/", out)
	assert.ErrorContains(t, err, "could not be copied")
	assert.Equal(t, before, testdisk.Describe(t, os.DirFS(outside), "."))
	assert.Equal(t, []string{"out", "outside"}, namesIn(t, parent))
	assert.Equal(t, fs.ModeDir|0o700, statOf(t, outside).Mode())
	for _, name := range []string{"soft", "hard", "good"} {
		assert.Equal(t, fs.FileMode(0o777), statOf(t, out, name).Mode(), name)
	}
}

func TestDiskMakesMovesAndRemovesNames(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 8<<20, 1024)
	mustDisk(t, "", "mkdir", image, "/a/b", "c")
	mustDisk(t, "text", "put", image, "file")
	mustDisk(t, "", "mv", image, "file", "/a/b")
	mustDisk(t, "", "mv", image, "/a", "/z")
	assert.Equal(t, "text", mustDisk(t, "", "get", image, "/z/b/file"))
	for want, args := range map[string][]string{
		"add -r":            {"rm", image, "z"},
		"no such file":      {"rm", image, "absent"},
		"top directory":     {"rm", "-r", image, "/"},
		"not a directory":   {"mkdir", image, "z/b/file"},
		"invalid argument":  {"mv", image, "z", "z/b"},
		"duet disk mkdir":   {"mv", image, "z/b/file", "absent/"},
		"at least 2":        {"rm", image},
		"the disk itself;":  {"backup", image, image},
		"the disk itself; ": {"get", image, "z/b/file", image},
	} {
		_, err := runDisk(nil, args...)
		assert.ErrorContains(t, err, want)
	}
	mustDisk(t, "", "rm", "-rf", image, "z", "c", "absent")
	assert.Regexp(t, `^\S+ .* lost\+found\n$`, mustDisk(t, "", "ls", image))
	testdisk.Check(t, image)
}
