package testdisk

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"
)

// Bytes returns size bytes that depend only on the seed.
func Bytes(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

// Tree returns files of awkward sizes, symbolic links, and a directory of so many long names.
func Tree(seed, names int) fstest.MapFS {
	tree := fstest.MapFS{
		"a":          {Mode: fs.ModeDir | 0o755},
		"a/b":        {Mode: fs.ModeDir | 0o750},
		"many":       {Mode: fs.ModeDir | 0o755},
		"short-link": {Mode: fs.ModeSymlink | 0o777, Data: []byte("a/1")},
		"a/long":     {Mode: fs.ModeSymlink | 0o777, Data: []byte(strings.Repeat("./", 100) + "1")},
	}
	add := func(name string, size int) {
		n := len(tree)
		tree[name] = &fstest.MapFile{Data: Bytes(seed<<12+n, size), Mode: fs.FileMode(0o600 | n%0o100), ModTime: time.Unix(1e9+int64(n), int64(n))}
	}
	for _, size := range []int{0, 1, 1023, 4097} {
		add(fmt.Sprint("a/", size), size)
	}
	add("a/b/large", 2<<20+3)
	add("a/b/naïve", 70_000)
	for i := range names {
		add(fmt.Sprintf("many/%s-%d", strings.Repeat("n", 100), i), i)
	}
	return tree
}

// A Writer is an *os.Root or an *ext4.FS.
type Writer interface {
	MkdirAll(string, fs.FileMode) error
	WriteFile(string, []byte, fs.FileMode) error
	Symlink(string, string) error
	Chmod(string, fs.FileMode) error
	Chtimes(string, time.Time, time.Time) error
}

// Write puts the tree in dir.
func Write(t testing.TB, w Writer, dir string, tree fstest.MapFS) {
	t.Helper()
	require.NoError(t, w.MkdirAll(dir, 0o755))
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		file, name := tree[name], path.Join(dir, name)
		switch file.Mode.Type() {
		case fs.ModeSymlink:
			require.NoError(t, w.Symlink(string(file.Data), name))
			continue
		case fs.ModeDir:
			require.NoError(t, w.MkdirAll(name, 0o700))
		default:
			require.NoError(t, w.WriteFile(name, file.Data, 0o600))
			require.NoError(t, w.Chtimes(name, file.ModTime, file.ModTime))
		}
		require.NoError(t, w.Chmod(name, file.Mode))
	}
}

// Describe returns the mode of everything under dir, the targets of links, and the checksums and times of files.
func Describe(t testing.TB, fsys fs.FS, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(fsys, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == dir {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		var detail string
		switch info.Mode().Type() {
		case fs.ModeSymlink:
			detail, err = fs.ReadLink(fsys, name)
		case 0:
			var data []byte
			data, err = fs.ReadFile(fsys, name)
			detail = fmt.Sprintf("%x %d", sha256.Sum256(data), info.ModTime().UnixNano())
		}
		found[strings.TrimPrefix(name, dir+"/")] = fmt.Sprint(info.Mode(), " ", detail)
		return err
	}))
	return found
}
