package ext4_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/handle"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/testkit/testdisk"
)

func TestExtendedAttributesAgreeWithLinux(t *testing.T) {
	const access, defaults = "system.posix_acl_access", "system.posix_acl_default"
	dir, image, names := t.TempDir(), testdisk.Format(t, 16<<20, 4096), []string{"file", "dir"}
	values := [][]byte{nil, []byte("x"), testdisk.Bytes(1, 60), testdisk.Bytes(2, 700), make([]byte, 70_000)}
	for _, sample := range aclSamples {
		setfacl(t, "-d", "--set", sample, dir)
		values = append(values, machineXattr(t, dir, defaults))
	}
	setfacl(t, "-k", dir)
	m := &model{Rand: rand.New(rand.NewPCG(1, 1))}
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, errors.Join(os.WriteFile(dir+"/file", nil, 0o600), os.Mkdir(dir+"/dir", 0o700),
			fsys.WriteFile("file", nil, 0o600), fsys.Mkdir("dir", 0o700)))
		for range 1000 {
			name, value := pick(m, names...), pick(m, values...)
			attribute := pick(m, "user.a", "user.b", "user."+strings.Repeat("c", 250+m.IntN(2)), "user.", "", "other.a", access, defaults)
			if (attribute == access || attribute == defaults) && len(value) < 1000 && len(value)%8 == 4 && value[0] != 2 {
				continue // kernels differ in their error for another version
			}
			path := filepath.Join(dir, name)
			require.NoError(t, errors.Join(os.Chmod(path, 0o750), fsys.Chmod(name, 0o750))) // a list may have locked the owner out
			if m.IntN(3) == 0 {
				require.Equal(t, unix.Removexattr(path, attribute), errors.Unwrap(fsys.RemoveXattr(name, attribute)), attribute)
			} else {
				require.Equal(t, unix.Setxattr(path, attribute, value, 0), errors.Unwrap(fsys.SetXattr(name, attribute, value)), "%s %d", attribute, len(value))
			}
			theirs, _ := os.Stat(path)
			ours, _ := fsys.Stat(name)
			require.Equal(t, theirs.Mode(), ours.Mode())
			listed, err := fsys.ListXattr(name)
			require.NoError(t, err)
			for _, attribute := range listed {
				got, err := fsys.GetXattr(name, attribute)
				require.NoError(t, err)
				require.Equal(t, string(machineXattr(t, path, attribute)), string(got))
			}
			if _, err := unix.Getxattr(path, attribute, nil); err == nil {
				require.Contains(t, listed, attribute)
			} else {
				_, ourErr := fsys.GetXattr(name, attribute)
				require.ErrorIs(t, ourErr, err, attribute)
			}
		}
		require.NoError(t, fsys.SetXattr(".", "trusted.note", []byte("for debugfs")))
		v := handle.Of(fsys)
		require.Equal(t, unix.EEXIST, v.SetXattr(v.Root(), "trusted.note", nil, volume.XattrCreate))
		require.Equal(t, unix.ENODATA, v.SetXattr(v.Root(), "trusted.other", nil, volume.XattrReplace))
		require.Equal(t, unix.ENOSPC, v.SetXattr(v.Root(), "trusted.note", make([]byte, 5000), 0))
	})
	requireSameAccess(t, dir, image, names)
	require.Contains(t, testdisk.Tool(t, "debugfs", "-R", "ea_get / trusted.note", image), "for debugfs")
}

func TestRenameFlagsAgreeWithLinux(t *testing.T) {
	dir, image := t.TempDir(), testdisk.Format(t, 16<<20, 1024)
	host, m := hostSide(dir), &model{Rand: rand.New(rand.NewPCG(1, 1))}
	testdisk.With(t, image, func(fsys *ext4.FS) {
		ours, v := volumeSide(fsys), handle.Of(fsys)
		require.NoError(t, fsys.Mkdir("top", 0o700))
		draw := func() (name string, parent volume.Node, err error) {
			name = pick(m, "", "", "a/", "b/", "a/b/") + pick(m, "a", "b", "c")
			info, err := fsys.Stat(filepath.Dir("top/" + name))
			if err != nil || !info.IsDir() {
				return "", parent, unix.ENOTDIR
			}
			stat := info.Sys().(*ext4.Stat)
			return name, volume.Node{Ino: stat.Inode, Generation: stat.Generation}, nil
		}
		for range 2000 {
			from, source, fromErr := draw()
			to, target, toErr := draw()
			mode := m.IntN(5)
			switch {
			case fromErr != nil || toErr != nil:
			case mode == 4 && m.IntN(3) == 0:
				require.Equal(t, outcome(host.symlink("x", host.prefix+to)), outcome(ours.symlink("x", ours.prefix+to)))
			case mode == 4:
				require.Equal(t, outcome(host.mkdir(host.prefix+to, 0o700)), outcome(ours.mkdir(ours.prefix+to, 0o700)))
			default:
				want := unix.Renameat2(unix.AT_FDCWD, host.prefix+from, unix.AT_FDCWD, host.prefix+to, uint(mode))
				require.Equal(t, want, v.RenameAs(source, filepath.Base(from), target, filepath.Base(to), volume.RenameMode(mode)), "%s %s %d", from, to, mode)
			}
		}
		require.Equal(t, host.dump(t, ""), ours.dump(t, ""))
	})
	testdisk.Check(t, image)
}
