package ext4_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/ext4/internal/handle"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testenv"
)

func setfacl(t *testing.T, args ...string) {
	testenv.NeedPrograms(t, "setfacl")
	output, err := exec.CommandContext(t.Context(), "setfacl", args...).CombinedOutput()
	if bytes.Contains(output, []byte("not supported")) {
		testenv.Missing(t, "the temporary directory has no access control lists")
	}
	require.NoError(t, err, "%s", output)
}

// aclSamples are too large for an inode, in the last case.
var aclSamples = []string{
	"u::rwx,g::r-x,o::---", "u::rw-,u:1001:rwx,g::---,m::rwx,o::r--", "u::rwx,g::rwx,m::r--,o::--x",
	"u::r-x,u:1001:r--,u:1002:---,u:1003:rw-,u:1004:rwx,u:1005:r--,g::r--,g:2001:-w-,g:2002:rwx,g:2003:---,m::rwx,o::r-x",
}

// machineXattr is an attribute as the kernel shows it, or nil.
func machineXattr(t *testing.T, path, name string) []byte {
	value := make([]byte, 4096)
	n, err := unix.Lgetxattr(path, name, value)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	require.NoError(t, err)
	return value[:n]
}

// requireSameAccess compares the modes and extended attributes of a tree with those that debugfs reads from an image.
func requireSameAccess(t *testing.T, dir, image string, names []string) {
	testdisk.Check(t, image)
	for _, name := range names {
		path := filepath.Join(dir, name)
		var stat unix.Stat_t
		require.NoError(t, unix.Lstat(path, &stat))
		found := string(e2fs.At(t, image).Ask("stat " + name))
		require.Regexp(t, fmt.Sprintf(`Mode: +0*%o `, stat.Mode&0o7777), found, name)
		require.Regexp(t, fmt.Sprintf(`User: +%d +Group: +%d `, stat.Uid, stat.Gid), found, name)
		for _, attribute := range []string{"system.posix_acl_access", "system.posix_acl_default", "user.note", "security.capability"} {
			want := machineXattr(t, path, attribute)
			require.Equal(t, want != nil, strings.Contains(found, attribute), "%s of %s", attribute, name)
			if want == nil {
				continue
			}
			copied := filepath.Join(filepath.Dir(image), "attribute")
			e2fs.At(t, image).Ask(fmt.Sprintf("ea_get -f %s %s %s", copied, name, attribute))
			got, err := os.ReadFile(copied)
			require.NoError(t, err)
			// For an entry that names nobody, the kernel shows the ID -1 and debugfs 0.
			require.Equal(t, bytes.ReplaceAll(want, []byte("\xFF\xFF\xFF\xFF"), make([]byte, 4)), got, "%s of %s", attribute, name)
		}
	}
}

func TestAccessControlListsFollowLinux(t *testing.T) {
	defer unix.Umask(unix.Umask(0o022))
	dir := t.TempDir()
	on := func(name string) string { return filepath.Join(dir, name) }
	for i, list := range aclSamples {
		require.NoError(t, os.Mkdir(on(fmt.Sprint(i)), 0o755))
		for _, name := range []string{"plain", "chmod", "replace"} {
			require.NoError(t, os.WriteFile(on(fmt.Sprint(i, "/", name)), nil, 0o640))
		}
		setfacl(t, "--set", list, on(fmt.Sprint(i, "/chmod")), on(fmt.Sprint(i, "/replace")))
		setfacl(t, "-d", "--set", list, on(fmt.Sprint(i)))
		require.NoError(t, unix.Setxattr(on(fmt.Sprint(i, "/replace")), "user.note", bytes.Repeat([]byte("n"), 1+100*i), 0))
	}
	image := testdisk.Format(t, 8<<20, 1024, "-d", dir)
	dev := openImage(t, image)
	fsys, err := ext4.Config{Umask: 0o022}.Open(dev)
	require.NoError(t, err)

	var names []string
	random := rand.New(rand.NewPCG(1, 1))
	for i := range aclSamples {
		at := func(name string) string {
			names = append(names, fmt.Sprint(i, "/", name))
			return names[len(names)-1]
		}
		for _, mode := range []fs.FileMode{0o777, 0o640, fs.FileMode(random.IntN(0o100)) | 0o700} {
			file, folder, inner := at(fmt.Sprintf("file%o", mode)), at(fmt.Sprintf("dir%o", mode)), at(fmt.Sprintf("dir%o/inner", mode))
			require.NoError(t, errors.Join(os.WriteFile(on(file), nil, mode), fsys.WriteFile(file, nil, mode)))
			require.NoError(t, errors.Join(os.MkdirAll(on(inner), mode|0o700), fsys.MkdirAll(inner, mode|0o700)))
			require.NoError(t, errors.Join(os.Chmod(on(folder), 0o710), fsys.Chmod(folder, 0o710)))
		}
		link, created, changed := at("link"), at("created"), at("chmod")
		require.NoError(t, errors.Join(os.Symlink("plain", on(link)), fsys.Symlink("plain", link)))
		f, err := fsys.Create(created)
		require.NoError(t, errors.Join(err, f.Close(), os.WriteFile(on(created), nil, 0o666)))
		require.NoError(t, errors.Join(os.Chmod(on(changed), 0o604), fsys.Chmod(changed, 0o604)))

		// A replaced file must end up as if it had been written in place.
		for _, name := range []string{at("replace"), at("plain")} {
			f, err := fsys.Create(name + ".new")
			require.NoError(t, err)
			require.NoError(t, cmp.Or(f.CopyAccess(name), f.Close(), fsys.Rename(name+".new", name)))
		}
	}
	require.NoError(t, errors.Join(fsys.Close(), dev.Close()))
	requireSameAccess(t, dir, image, names)
}

func TestChangedFileLosesItsCapabilitiesAsInLinux(t *testing.T) {
	testenv.NeedRoot(t)
	dir, names := t.TempDir(), []string{"write", "truncate", "chown", "chmod"}
	on := func(name string) string { return filepath.Join(dir, name) }
	netRaw := append([]byte{1, 0, 0, 2, 0, 0x20}, make([]byte, 14)...)
	for _, name := range names {
		require.NoError(t, os.WriteFile(on(name), []byte("old"), 0o755))
		require.NoError(t, unix.Setxattr(on(name), "security.capability", netRaw, 0))
	}
	image := testdisk.Format(t, 8<<20, 1024, "-d", dir)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		ours, err := fsys.OpenFile("write", os.O_WRONLY, 0)
		require.NoError(t, err)
		theirs, err := os.OpenFile(on("write"), os.O_WRONLY, 0)
		require.NoError(t, err)
		for _, f := range []io.WriteCloser{ours, theirs} {
			_, err := f.Write([]byte("new"))
			require.NoError(t, errors.Join(err, f.Close()))
		}
		require.NoError(t, errors.Join(os.Truncate(on("truncate"), 1), fsys.Truncate("truncate", 1)))
		require.NoError(t, errors.Join(os.Chown(on("chown"), 5, 6), fsys.Chown("chown", 5, 6)))
		require.NoError(t, errors.Join(os.Chmod(on("chmod"), 0o700), fsys.Chmod("chmod", 0o700)))
	})
	requireSameAccess(t, dir, image, names)
}

func TestPermitsAgreesWithLinux(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	lists := append([]string{"u::rwx,u:1001:rwx,g::rwx,m::---,o::r--"}, aclSamples...)
	for i, list := range lists {
		path := filepath.Join(dir, fmt.Sprint(i))
		require.NoError(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chown(path, 1000, 2000)))
		setfacl(t, "--set", list, path)
	}
	v := handle.Of(open(t, openImage(t, testdisk.Format(t, 8<<20, 1024, "-d", dir))))
	root, err := os.Open(dir)
	require.NoError(t, err)
	defer root.Close()

	differences := make(chan []string)
	go func() {
		runtime.LockOSThread() // for good, since the thread takes on other users
		var found []string
		for user := range 4 * 16 {
			uid, groups := 1000+user/16, []int{3000}
			for bit := range 4 {
				if user>>bit&1 != 0 {
					groups = append(groups, 2000+bit)
				}
			}
			_, _ = unix.Setgroups(groups), unix.Setfsuid(uid)
			for i := range lists {
				attr, err := v.Lookup(v.Root(), fmt.Sprint(i))
				for want := range uint32(8) {
					linux := unix.Faccessat2(int(root.Fd()), fmt.Sprint(i), want, unix.AT_EACCESS) == nil
					ours := attr.Permits(uint32(uid), func(gid uint32) bool { return slices.Contains(groups, int(gid)) }, fs.FileMode(want))
					if err != nil || ours != linux {
						found = append(found, fmt.Sprint(lists[i], " ", uid, groups, want, linux, err))
					}
				}
			}
		}
		differences <- found
	}()
	require.Empty(t, <-differences)
}
