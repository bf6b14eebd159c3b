package nfs

import (
	"errors"
	"io/fs"
	"math"
	"strings"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/volume"
)

// createmode3.
const (
	unchecked = iota
	guarded
	exclusive
)

// A creation is what CREATE, MKDIR, SYMLINK and MKNOD have in common.
type creation struct {
	entry
	template volume.Template // the type, and the mode if the settings have none
	settings settings
	// reuse, if set, decides about a file that is already there.
	reuse func(*volume.Attr) error
}

func (c *call) create() {
	n := creation{entry: c.entry(), template: volume.Template{Mode: 0o600}}
	switch c.args.choice(exclusive) {
	case unchecked:
		n.settings = c.args.settings()
		n.reuse = func(*volume.Attr) error { return nil }
	case guarded:
		n.settings = c.args.settings()
	case exclusive:
		// The verifier is kept in the times, which the client sets next. Every inode holds 31 bits of each.
		atime, mtime := time.Unix(int64(c.args.uint32()&math.MaxInt32), 0), time.Unix(int64(c.args.uint32()&math.MaxInt32), 0)
		n.settings.Atime, n.settings.Mtime = &atime, &mtime
		n.reuse = func(old *volume.Attr) error {
			if old.Size != 0 || !old.Atime.Equal(atime) || !old.Mtime.Equal(mtime) {
				return syscall.EEXIST
			}
			return nil
		}
	}
	c.make(n)
}

func (c *call) mkdir() {
	c.make(creation{entry: c.entry(), template: volume.Template{Mode: fs.ModeDir | 0o700}, settings: c.args.settings()})
}

func (c *call) symlink() {
	n := creation{entry: c.entry(), settings: c.args.settings()}
	n.template = volume.Template{Mode: fs.ModeSymlink | fs.ModePerm, Target: c.args.string()}
	n.settings.Mode = nil
	if n.template.Target == "" || strings.IndexByte(n.template.Target, 0) >= 0 {
		n.settings.err = syscall.EINVAL
	}
	c.make(n)
}

func (c *call) mknod() {
	const maxMajor, maxMinor = 1<<12 - 1, 1<<20 - 1
	n := creation{entry: c.entry()}
	kind := fileTypes[c.args.choice(uint32(len(fileTypes)-1))]
	n.template.Mode = kind | 0o600
	switch {
	case kind&fs.ModeDevice != 0:
		n.settings, n.template.Major, n.template.Minor = c.args.settings(), c.args.uint32(), c.args.uint32()
		if !c.user.isRoot() {
			n.settings.err = syscall.EPERM
		} else if n.template.Major > maxMajor || n.template.Minor > maxMinor {
			n.settings.err = syscall.EINVAL
		}
	case kind == fs.ModeSocket || kind == fs.ModeNamedPipe:
		n.settings = c.args.settings()
	default:
		n.settings.err = statusBadType
	}
	c.make(n)
}

func (c *call) make(n creation) {
	if c.args.Error != nil {
		return
	}
	s := c.server
	var made volume.Attr
	var existed bool
	unlock := s.locks.lock(n.dir, n.dir)
	dir, err := c.checkEntry(n.entry, maySearch)
	if err == nil {
		made, existed, err = c.makeIn(dir, n)
	}
	change := s.since(dir)
	unlock()
	if err == nil && existed && n.settings.Size != nil { // as open does, leave all else alone
		made, err = c.resize(file{node: made.Node}, n.settings.Size)
	}
	if c.status(s.makeDurable(err, made.Node, n.dir.node)) {
		c.reply.bool(true)
		s.encodeHandle(&c.reply, made.Node)
		c.postOp(&made)
	}
	c.wcc(change)
}

// resize looks at the file afresh, since its mode may have changed after it was found.
func (c *call) resize(f file, size *int64) (volume.Attr, error) {
	defer c.server.locks.lock(f, f)()
	attr, err := c.server.stat(f)
	if err != nil {
		return volume.Attr{}, err
	}
	return c.apply(attr, settings{Change: volume.Change{Size: size}})
}

func (c *call) makeIn(dir *volume.Attr, n creation) (made volume.Attr, existed bool, err error) {
	v := c.server.volume
	if n.settings.err != nil {
		return made, false, n.settings.err
	}
	switch made, err = c.server.find(dir.Node, n.name); {
	case err == nil && n.reuse != nil && made.Mode.IsRegular():
		return made, true, n.reuse(&made)
	case err == nil:
		return made, true, syscall.EEXIST
	case !errors.Is(err, syscall.ENOENT):
		return made, false, err
	}
	if err := c.user.checkDir(dir, mayWrite); err != nil {
		return made, false, err
	}
	template, rest := c.user.plan(dir, n.template, n.settings)
	if made, err = v.Make(dir.Node, n.name, template); err == nil && rest != (volume.Change{}) {
		if made, err = v.Change(made.Node, rest); err != nil && !template.Mode.IsDir() {
			_ = v.Unlink(dir.Node, n.name) // such as a size that is too large
		}
	}
	return made, false, err
}

// plan divides the settings of a new file into those that it is made with and
// those that follow. An owner that the user may not give it is ignored, as Linux's server does.
func (u *credentials) plan(dir *volume.Attr, t volume.Template, set settings) (volume.Template, volume.Change) {
	t.UID, t.GID = u.uid, u.gid
	if set.Mode != nil {
		t.Mode = t.Mode.Type() | *set.Mode
	}
	if dir.Mode&fs.ModeSetgid != 0 {
		t.GID = dir.GID
	}
	rest := volume.Change{Atime: set.Atime, Mtime: set.Mtime}
	if set.UID != nil && u.isRoot() {
		t.UID = *set.UID
	}
	if set.GID != nil && *set.GID != t.GID && u.actsFor(*set.GID) {
		rest.GID = set.GID
	} else if !u.actsFor(t.GID) && !t.Mode.IsDir() {
		t.Mode &^= fs.ModeSetgid
	}
	if set.Size != nil && *set.Size != 0 && t.Mode.IsRegular() {
		rest.Size = set.Size
	}
	return t, rest
}
