package nfs

import (
	"io/fs"
	"math"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

const (
	nobody         = 65534
	maxGroups      = 16
	maxMachineName = 255
)

// A right is one of the three bits that a mode has for each class of user.
type right = fs.FileMode

const mayRead, mayWrite, maySearch right = 4, 2, 1

// credentials are who a client says it is: RFC 5531, appendix A.
type credentials struct {
	uid, gid uint32
	groups   []uint32
}

func (u *credentials) decode(flavour uint32, body []byte, squashRoot bool) (ok bool) {
	u.uid, u.gid, u.groups = nobody, nobody, u.groups[:0]
	if flavour != authSys {
		return flavour == authNone
	}
	var in decoder
	in.Data = body
	id := func() uint32 {
		if v := in.uint32(); v != math.MaxUint32 && (v != 0 || !squashRoot) {
			return v
		}
		return nobody
	}
	_, _ = in.uint32(), in.bytes(maxMachineName)
	u.uid, u.gid = id(), id()
	for range in.choice(maxGroups) {
		u.groups = append(u.groups, id())
	}
	return in.Error == nil
}

func (u *credentials) isRoot() bool             { return u.uid == 0 }
func (u *credentials) owns(a *volume.Attr) bool { return u.isRoot() || u.uid == a.UID }

// actsFor reports whether the user may give a file that group, or make it run as that group.
func (u *credentials) actsFor(gid uint32) bool {
	return u.isRoot() || u.gid == gid || slices.Contains(u.groups, gid)
}

// may reports whether the file's access control list, or else its mode, gives the user all the wanted rights.
func (u *credentials) may(a *volume.Attr, wanted right) bool {
	if u.isRoot() {
		return wanted&maySearch == 0 || a.Mode.IsDir() || a.Mode&0o111 != 0
	}
	return a.Permits(u.uid, u.actsFor, wanted)
}

// checkDir requires a directory, and all the wanted rights to it.
func (u *credentials) checkDir(dir *volume.Attr, wanted right) error {
	switch {
	case !dir.Mode.IsDir():
		return syscall.ENOTDIR
	case !u.may(dir, wanted):
		return syscall.EACCES
	}
	return nil
}

// checkData requires a regular file, and one of the rights that would do. Its
// owner needs none, since the mode may have changed after the client opened
// it: RFC 1813, section 4.4.
func (u *credentials) checkData(file *volume.Attr, anyOf right) error {
	switch {
	case file.Mode.IsDir():
		return syscall.EISDIR
	case !file.Mode.IsRegular():
		return syscall.EINVAL
	case u.owns(file):
		return nil
	}
	for _, r := range [...]right{mayRead, mayWrite, maySearch} {
		if anyOf&r != 0 && u.may(file, r) {
			return nil
		}
	}
	return syscall.EACCES
}

// checkSticky lets only its owner, or the directory's, take a name out of a sticky directory.
func (u *credentials) checkSticky(dir, file *volume.Attr) error {
	if dir.Mode&fs.ModeSticky != 0 && !u.owns(dir) && !u.owns(file) {
		return syscall.EPERM
	}
	return nil
}
