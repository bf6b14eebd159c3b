package nfs

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
)

func access(c *v3.Client, file []byte) int {
	reply := c.OK(v3.Access, file, 0x3f)
	reply.PostOp()
	return reply.Int()
}

func TestPermissions(t *testing.T) {
	r := newRig(t)
	owner, other := r.as(1000), r.as(1001)
	shared, private := r.Make(v3.Mkdir, r.root, "shared", v3.Mode(0o1777)), r.Make(v3.Mkdir, r.root, "private", v3.Mode(0o700))
	file := owner.Make(v3.Create, shared, "file", guarded, v3.Mode(0o040))
	other.Make(v3.Create, shared, "other", guarded, v3.Mode(0o666))
	chown := func(uid, gid int) v3.Args { return v3.Args{false, true, uid, true, gid, false, 0, 0, false} }
	truncate := v3.Args{false, false, false, true, uint64(0), 0, 0}

	for i, test := range []struct {
		who       *v3.Client
		want      int
		procedure int
		args      v3.Args
	}{
		{owner, 0, v3.Write, v3.Args{file, uint64(0), 1, unstable, "x"}}, // as through a descriptor from before a chmod
		{other, errAccess, v3.Write, v3.Args{file, uint64(0), 1, unstable, "x"}},
		{other, errAccess, v3.Read, v3.Args{file, uint64(0), 1}},
		{other, errAccess, v3.Setattr, v3.Args{file, truncate, false}},
		{other, errAccess, v3.Create, v3.Args{shared, "file", unchecked, truncate}},
		{other, errAccess, v3.Setattr, v3.Args{file, false, false, false, false, serverTime, serverTime, false}},
		{other, errPerm, v3.Setattr, v3.Args{file, false, false, false, false, clientTime, uint64(0), 0, false}},
		{other, errPerm, v3.Setattr, v3.Args{file, v3.Mode(0o777), false}},
		{other, errPerm, v3.Setattr, v3.Args{file, v3.Mode(0o040), false}},
		{other, errPerm, v3.Setattr, v3.Args{file, chown(1000, 1001)}},
		{owner, errPerm, v3.Setattr, v3.Args{file, chown(1001, 1000)}},
		{owner, errPerm, v3.Setattr, v3.Args{file, chown(1000, 1001)}},
		{owner, 0, v3.Setattr, v3.Args{file, chown(1000, 1000)}},
		{other, errPerm, v3.Remove, v3.Args{shared, "file"}},
		{other, errPerm, v3.Rename, v3.Args{shared, "file", shared, "taken"}},
		{other, errPerm, v3.Rename, v3.Args{shared, "other", shared, "file"}},
		{other, errPerm, v3.Mknod, v3.Args{shared, "disk", 3, noSettings, 8, 0}},
		{owner, errAccess, v3.Lookup, v3.Args{private, "x"}},
		{owner, errAccess, v3.Readdir, v3.Args{private, uint64(0), uint64(0), 4096}},
		{owner, errAccess, v3.Mkdir, v3.Args{r.root, "x", noSettings}},
		{owner, errAccess, v3.Link, v3.Args{file, r.root, "x"}},
		{owner, errAccess, v3.Rename, v3.Args{shared, "file", r.root, "x"}},
		{owner, errAccess, v3.Rmdir, v3.Args{r.root, "private"}},
		{r.Client, 0, v3.Setattr, v3.Args{file, chown(1000, 1001)}},
		{other, 0, v3.Read, v3.Args{file, uint64(0), 1}},
	} {
		assert.Equal(t, test.want, test.who.Status(test.procedure, test.args), "case %d", i)
	}
	assert.Equal(t, accessRead, access(other, file))
	assert.Zero(t, access(owner, file))
	assert.Equal(t, accessRead|accessModify|accessExtend, access(r.Client, file))
	assert.Equal(t, 0x1f, access(other, shared))
}

func TestNobodyGainsASetIDFile(t *testing.T) {
	r := newRig(t)
	user, dir := r.as(1000), r.Make(v3.Mkdir, r.root, "dir", true, 0o2777, false, true, 50, false, 0, 0)
	program := r.create(r.root, "program", 0o6777)
	user.Write(program, 0, unstable, []byte("x"))
	assert.EqualValues(t, 0o777, r.attr(program).Mode)

	r.OK(v3.Setattr, program, v3.Mode(0o6777), false)
	user.OK(v3.Setattr, program, false, false, false, true, uint64(0), 0, 0, false)
	assert.EqualValues(t, 0o777, r.attr(program).Mode)

	made := user.Make(v3.Create, dir, "file", guarded, true, 0o2755, true, 0, true, 0, false, 0, 0)
	user.OK(v3.Setattr, made, v3.Mode(0o2755), false)
	attr := r.attr(made)
	assert.Equal(t, []uint32{0o755, 1000, 50}, []uint32{attr.Mode, attr.UID, attr.GID})
	assert.EqualValues(t, 0o2755, r.attr(user.Make(v3.Mkdir, dir, "sub", v3.Mode(0o755))).Mode)
}

func TestSquashedRootIsNobody(t *testing.T) {
	r := export(t, Config{SquashRoot: true}, open(t, emptyDisk()))
	assert.Equal(t, errAccess, r.Status(v3.Mkdir, r.root, "dir", noSettings))
	assert.NoError(t, r.fsys.Chmod(".", 0o777))
	attr := r.attr(r.create(r.root, "file", 0o644))
	assert.Equal(t, []uint32{65534, 65534}, []uint32{attr.UID, attr.GID})
}

func TestAccessControlListDecides(t *testing.T) {
	// User 1000 may read, and the file's group, 2000, may not, although the mode's group bits are the mask.
	const version, noID = 2, 0xffffffff
	list := binary.LittleEndian.AppendUint32(nil, version)
	for _, e := range [][3]uint32{{0x01, 6, noID}, {0x02, 4, 1000}, {0x04, 0, noID}, {0x10, 4, noID}, {0x20, 0, noID}} {
		list = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(list, e[0]|e[1]<<16), e[2])
	}
	image, value := testdisk.Format(t, 8<<20, 4096), filepath.Join(t.TempDir(), "acl")
	require.NoError(t, os.WriteFile(value, list, 0o600))
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, fsys.WriteFile("file", []byte("data"), 0o640))
		require.NoError(t, fsys.Chown("file", 0, 2000))
	})
	testdisk.Tool(t, "debugfs", "-w", "-R", "ea_set -f "+value+" file system.posix_acl_access", image)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		r := export(t, Config{}, fsys)
		defer r.stop()
		file := r.OK(v3.Lookup, r.root, "file").Bytes()
		assert.Zero(t, r.as(1000).Status(v3.Read, file, uint64(0), 4))
		assert.Equal(t, errAccess, r.as(2000).Status(v3.Read, file, uint64(0), 4))
	})
}
