package nfs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
)

func TestReadAndWrite(t *testing.T) {
	r := newRig(t)
	file, data := r.create(r.root, "file", 0o644), testdisk.Bytes(1, maxTransfer)
	r.Write(file, 5, unstable, data)
	for _, test := range []struct {
		offset uint64
		count  int
		want   []byte
		eof    bool
	}{
		{5, maxTransfer, data, true},
		{0, math.MaxInt32, append(make([]byte, 5), data[:maxTransfer-5]...), false},
		{6, 1, data[1:2], false},
		{maxTransfer, 100, data[maxTransfer-5:], true},
		{0, 0, nil, false},
		{maxTransfer + 5, 1, nil, true},
		{math.MaxUint64, 1, nil, true},
	} {
		got, eof := r.Read(file, test.offset, test.count)
		assert.True(t, bytes.Equal(test.want, got), "%d at %d", test.count, test.offset)
		assert.Equal(t, test.eof, eof, "%d at %d", test.count, test.offset)
	}
	assert.Equal(t, errFBig, r.Status(v3.Write, file, uint64(math.MaxUint64), 1, unstable, "x"))
	assert.Equal(t, errFBig, r.Status(v3.Write, file, uint64(1<<60), 1, unstable, "x"))
	assert.Equal(t, errInval, r.Status(v3.Write, file, uint64(0), 2, unstable, "x"))
	assert.Equal(t, errIsDir, r.Status(v3.Read, r.root, uint64(0), 1))
}

func TestAFullVolumeSaysSo(t *testing.T) {
	r := newRig(t)
	file, status := r.create(r.root, "file", 0o644), 0
	for offset := uint64(0); status == 0 && offset < 8<<20; offset += maxTransfer {
		status = r.Status(v3.Write, file, offset, maxTransfer, unstable, make([]byte, maxTransfer))
	}
	assert.Equal(t, errNoSpace, status)
}

func TestMakesEveryKindOfFile(t *testing.T) {
	r := newRig(t)
	link := r.Make(v3.Symlink, r.root, "link", noSettings, "some/target")
	for wantType, file := range [][]byte{
		r.create(r.root, "file", 0o4751),
		r.Make(v3.Mkdir, r.root, "dir", v3.Mode(0o1777)),
		r.Make(v3.Mknod, r.root, "block", 3, v3.Mode(0o660), 259, 70_000),
		r.Make(v3.Mknod, r.root, "char", 4, v3.Mode(0o666), 1, 3),
		link,
		r.Make(v3.Mknod, r.root, "socket", 6, v3.Mode(0o700)),
		r.Make(v3.Mknod, r.root, "pipe", 7, v3.Mode(0o600)),
	} {
		attr := r.attr(file)
		assert.EqualValues(t, wantType+1, attr.Type)
		assert.Equal(t, []uint32{0o4751, 0o1777, 0o660, 0o666, 0o777, 0o700, 0o600}[wantType], attr.Mode)
		assert.Equal(t, map[int][2]uint32{2: {259, 70_000}, 3: {1, 3}}[wantType], [2]uint32{attr.Major, attr.Minor})
	}
	target := r.OK(v3.Readlink, link)
	target.PostOp()
	assert.Equal(t, "some/target", target.Text())
	assert.Equal(t, errInval, r.Status(v3.Readlink, r.root))
	assert.Equal(t, errInval, r.Status(v3.Write, link, uint64(0), 1, unstable, "x"))
	assert.Equal(t, errBadType, r.Status(v3.Mknod, r.root, "regular", 1))
	_, err := r.fsys.Open("pipe")
	assert.ErrorContains(t, err, "device")
}

func TestNames(t *testing.T) {
	r := newRig(t)
	dir := r.Make(v3.Mkdir, r.root, "dir", noSettings)
	file := r.create(dir, "file", 0o644)
	assert.EqualValues(t, 2, r.OK(v3.Link, file, r.root, "link").PostOp().Links)
	r.OK(v3.Rename, r.root, "link", dir, "moved")
	assert.Equal(t, file, r.OK(v3.Lookup, dir, "moved").Bytes())
	assert.Equal(t, r.root, r.OK(v3.Lookup, dir, "..").Bytes())
	assert.Equal(t, r.root, r.OK(v3.Lookup, r.root, "..").Bytes())

	assert.Equal(t, errNoEnt, r.Status(v3.Lookup, r.root, "link"))
	assert.Equal(t, errNotDir, r.Status(v3.Lookup, file, "x"))
	assert.Equal(t, errNotEmpty, r.Status(v3.Rmdir, r.root, "dir"))
	assert.Equal(t, errIsDir, r.Status(v3.Remove, r.root, "dir"))
	assert.Equal(t, errInval, r.Status(v3.Rename, r.root, "dir", dir, "inside"))
	for name, want := range map[string]int{"": errAccess, "a/b": errAccess, "a\x00": errAccess, ".": errExist, "..": errExist, strings.Repeat("n", 256): errNameTooLong} {
		assert.Equal(t, want, r.Status(v3.Create, dir, name, unchecked, noSettings), "%q", name)
		assert.Equal(t, want, r.Status(v3.Link, file, dir, name), "%q", name)
		assert.NotZero(t, r.Status(v3.Rename, dir, "file", dir, name), "%q", name)
		assert.NotZero(t, r.Status(v3.Rmdir, dir, name), "%q", name)
	}
	r.OK(v3.Remove, dir, "file")
	r.OK(v3.Remove, dir, "moved")
	r.OK(v3.Rmdir, r.root, "dir")
	r.create(r.root, "takes the inode", 0o644)
	assert.Equal(t, errStale, r.Status(v3.Getattr, file))
	assert.Equal(t, errStale, r.Status(v3.Getattr, dir))
}

func TestHandlesThatWeDidNotGive(t *testing.T) {
	r := newRig(t)
	assert.Equal(t, errBadHandle, r.Status(v3.Getattr, r.root[1:]))
	assert.Equal(t, errStale, r.Status(v3.Getattr, append([]byte{^r.root[0]}, r.root[1:]...)), "another volume's")
	for _, inode := range []uint32{0, 1, 7, 8, 200, math.MaxUint32} { // 8 is the journal
		handle := append(binary.BigEndian.AppendUint32(bytes.Clone(r.root[:16]), inode), 0, 0, 0, 0)
		assert.Equal(t, errStale, r.Status(v3.Write, handle, uint64(0), 1, unstable, "x"), inode)
	}
}

func TestHandlesKeepTheirFormat(t *testing.T) {
	r := newRig(t)
	file := r.create(r.root, "file", 0o644)
	info, err := r.fsys.Stat("file")
	require.NoError(t, err)
	uuid, stat := r.fsys.Usage().UUID, info.Sys().(*ext4.Stat)
	assert.Equal(t, append(uuid[:], v3.Args{int(stat.Inode), int(stat.Generation)}.Encode()...), file)
}

func TestCreateModes(t *testing.T) {
	r := newRig(t)
	const verifier = uint64(0xfedcba98_87654321)
	file := r.Make(v3.Create, r.root, "file", exclusive, verifier)
	assert.Equal(t, file, r.Make(v3.Create, r.root, "file", exclusive, verifier))
	assert.Equal(t, errExist, r.Status(v3.Create, r.root, "file", exclusive, verifier+1))
	assert.Equal(t, errExist, r.Status(v3.Create, r.root, "file", guarded, noSettings))

	r.Write(file, 0, unstable, []byte("data"))
	assert.Equal(t, file, r.Make(v3.Create, r.root, "file", unchecked, v3.Mode(0o777)))
	assert.EqualValues(t, 4, r.attr(file).Size)
	r.Make(v3.Create, r.root, "file", unchecked, true, 0o777, false, false, true, uint64(0), 0, 0)
	assert.Zero(t, r.attr(file).Size)
	assert.EqualValues(t, 0o600, r.attr(file).Mode)
}

func TestSetattrAndItsGuard(t *testing.T) {
	r := newRig(t)
	file := r.create(r.root, "file", 0o644)
	old := r.attr(file)
	const atime, mtime = uint64(1000<<32 | 1), uint64(3_000_000_000<<32 | 999_999_999)
	all := v3.Args{true, 0o4750, true, 7, true, 8, true, uint64(1 << 33), clientTime, atime, clientTime, mtime}
	assert.Equal(t, errNotSync, r.Status(v3.Setattr, file, all, true, old.Ctime^1))
	assert.Equal(t, old, r.attr(file))

	before, after := r.OK(v3.Setattr, file, all, true, old.Ctime).WCC()
	assert.Equal(t, &v3.Before{Size: old.Size, Mtime: old.Mtime, Ctime: old.Ctime}, before)
	want := old
	want.Mode, want.UID, want.GID, want.Size, want.Atime, want.Mtime, want.Ctime = 0o4750, 7, 8, 1<<33, atime, mtime, after.Ctime
	assert.Equal(t, &want, after)

	assert.Equal(t, errFBig, r.Status(v3.Setattr, file, false, false, false, true, uint64(1<<63), 0, 0, false))
	assert.Equal(t, errInval, r.Status(v3.Setattr, file, false, false, false, false, clientTime, uint64(1e9), 0, false))
}

func TestADirectorysChangesFormAChain(t *testing.T) {
	r := newRig(t)
	last := r.attr(r.root)
	link := func(reply *v3.Reply) {
		before, after := reply.WCC()
		assert.Equal(t, &v3.Before{Size: last.Size, Mtime: last.Mtime, Ctime: last.Ctime}, before)
		assert.Equal(t, r.attr(r.root), *after)
		assert.Empty(t, reply.Rest)
		last = *after
	}
	made := r.OK(v3.Mkdir, r.root, "dir", noSettings)
	_, _, _ = made.Bool(), made.Bytes(), made.PostOp()
	link(made)
	renamed := r.OK(v3.Rename, r.root, "dir", r.root, "other")
	renamed.WCC()
	link(renamed)
	link(r.OK(v3.Rmdir, r.root, "other"))
}

func TestListingsComeInPagesWhileNamesGo(t *testing.T) {
	for _, procedure := range []int{v3.Readdir, v3.Readdirplus} {
		r := newRig(t)
		require.NoError(t, r.fsys.WriteFile("file", nil, 0o644))
		want := []string{".", "..", "lost+found", "file"}
		for i := range 300 {
			want = append(want, fmt.Sprint(strings.Repeat("n", 1+i%100), i))
			require.NoError(t, r.fsys.Link("file", want[len(want)-1]))
		}
		counts := func(n int) v3.Args { return v3.Args{n, n}[:1+procedure-v3.Readdir] }
		assert.Equal(t, errTooSmall, r.Status(procedure, r.root, uint64(0), uint64(0), counts(110)))

		var names []string
		for cookie, eof := uint64(0), false; !eof; {
			page := r.OK(procedure, r.root, cookie, uint64(0), counts(2000))
			require.LessOrEqual(t, len(page.Rest), 2000)
			_, _ = page.PostOp(), page.Uint64()
			for page.Bool() {
				id, name := page.Uint64(), page.Text()
				if cookie, names = page.Uint64(), append(names, name); procedure == v3.Readdirplus {
					assert.Equal(t, id, page.PostOp().FileID)
					require.True(t, page.Bool())
					assert.Equal(t, id, r.attr(page.Bytes()).FileID)
				}
				if name[0] == 'n' {
					require.NoError(t, r.fsys.Remove(name))
				}
			}
			eof = page.Bool()
		}
		assert.ElementsMatch(t, want, names)
	}
}

func TestDescribesTheVolume(t *testing.T) {
	r := newRig(t)
	usage := r.fsys.Usage()
	stat, info, conf := r.OK(v3.Fsstat, r.root), r.OK(v3.Fsinfo, r.root), r.OK(v3.Pathconf, r.root)
	_, _, _ = stat.PostOp(), info.PostOp(), conf.PostOp()
	free, inodes := uint64(usage.FreeBytes), uint64(usage.FreeInodes)
	assert.Equal(t, v3.Args{uint64(usage.Bytes), free, free, uint64(256), inodes, inodes, 0}.Encode(), stat.Rest)
	assert.Equal(t, v3.Args{1 << 20, 1 << 20, 1024, 1 << 20, 1 << 20, 1024, 64 << 10, uint64(usage.MaxFileSize), 0, 1, 0x1b}.Encode(), info.Rest)
	assert.Equal(t, v3.Args{65000, 255, true, true, false, true}.Encode(), conf.Rest)
}

func TestAReadOnlyVolume(t *testing.T) {
	fsys, err := ext4.Config{ReadOnly: true}.Open(emptyDisk())
	require.NoError(t, err)
	defer fsys.Close()
	r := export(t, Config{}, fsys)
	defer r.stop()
	assert.Equal(t, errROFS, r.Status(v3.Mkdir, r.root, "dir", noSettings))
	assert.Equal(t, errROFS, r.Status(v3.Setattr, r.root, v3.Mode(0), false))
	assert.Equal(t, accessRead|accessLookup, access(r.Client, r.root))
}

func TestMount(t *testing.T) {
	r := newRig(t)
	dir := r.Make(v3.Mkdir, r.root, "dir", v3.Mode(0o700))
	require.NoError(t, r.fsys.Mkdir("dir/sub", fs.ModePerm))
	r.create(dir, "file", 0o644)
	mount := func(c *v3.Client, path string) []byte { return c.Call(v3.Mount, 3, 1, path).Rest }
	assert.Equal(t, v3.Args{0, dir, 1, authSys}.Encode(), mount(r.Client, "/../dir/"))
	assert.Equal(t, v3.Args{errNoEnt}.Encode(), mount(r.Client, "/absent"))
	assert.Equal(t, v3.Args{errNotDir}.Encode(), mount(r.Client, "/dir/file"))
	assert.Equal(t, v3.Args{errAccess}.Encode(), mount(r.as(1000), "/dir/sub"))

	assert.Equal(t, v3.Args{true, "/", true, "127.0.0.0/8", true, "::1/128", false, false}.Encode(), r.Call(v3.Mount, 3, 5).Rest)
	r.Call(v3.Mount, 3, 3, "/")
	assert.Equal(t, v3.Args{true, "127.0.0.1", "/dir", false}.Encode(), r.Call(v3.Mount, 3, 2).Rest)
	r.Call(v3.Mount, 3, 4)
	assert.Equal(t, v3.Args{false}.Encode(), r.Call(v3.Mount, 3, 2).Rest)
}
