//go:build linux && (amd64 || arm64)

package mounts

import (
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Where paths lead is compared with Linux in test/duetgo.

func TestAListIsReadWithoutOpeningItsVolumes(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Chdir(dir)
	require.NoError(t, os.Symlink(".", "link"))
	table, err := New(dir + "/link/a/=disk.img?depth=4; " + dir + "/b=tcp://198.18.0.1:4420/nqn;")
	require.NoError(t, err)
	require.Len(t, table.Mounts, 2)
	a, b := table.Mounts[0], table.Mounts[1]
	assert.Equal(t, []string{dir + "/a", "file:" + dir + "/disk.img?depth=4"}, []string{a.Path, a.url})
	assert.Equal(t, []string{dir + "/b", "tcp://198.18.0.1:4420/nqn"}, []string{b.Path, b.url})
	assert.NotEqual(t, a.Device, b.Device)
}

func FuzzParseMount(f *testing.F) {
	for _, seed := range []string{"/data=file:x", "/a/../=x", "data=x", "/proc/x=y", "/data=", "//a//b/=pci:0?x=y"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, item string) {
		if m, err := parseMount(item); err == nil {
			assert.True(t, path.IsAbs(m.Path) && m.Path == path.Clean(m.Path) && m.Path != "/", m.Path)
			assert.NotEmpty(t, m.url)
		}
	})
}

func TestAWalkUntilAMountOpensNoVolume(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink("data/bin/duet", dir+"/link"))
	table, err := New(dir + "/data=file:" + dir + "/absent.img")
	require.NoError(t, err)
	for name, want := range map[string]*Mount{"/data/bin/duet": table.Mounts[0], "/link": table.Mounts[0], "/other": nil} {
		var to Target
		assert.NoError(t, table.Walk(table.WorkingDirectory(), dir+name, UntilMount, &to), name)
		assert.Same(t, want, to.Dir.Mount, name)
	}
}
