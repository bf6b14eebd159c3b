package nfs

import (
	"io/fs"
	"math"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/setid"
	"github.com/duet/duet/ext4/internal/volume"
)

// time_how.
const (
	keepTime = iota
	serverTime
	clientTime
)

// settings are an sattr3.
type settings struct {
	volume.Change
	chosenTime bool  // a time is the client's own, not the present
	err        error // of a value that is well formed but out of range
}

func (d *decoder) settings() (s settings) {
	if d.bool() {
		s.Mode = new(d.mode())
	}
	for _, id := range []**uint32{&s.UID, &s.GID} {
		if d.bool() {
			if v := d.uint32(); v != math.MaxUint32 { // as for chown
				*id = &v
			}
		}
	}
	if d.bool() {
		s.Size = new(int64(d.uint64()))
		if *s.Size < 0 {
			s.err = syscall.EFBIG
		}
	}
	now := time.Now()
	for _, t := range []**time.Time{&s.Atime, &s.Mtime} {
		switch d.choice(clientTime) {
		case serverTime:
			*t = &now
		case clientTime:
			wire := d.time()
			if wire.nanoseconds >= uint32(time.Second) {
				s.err = syscall.EINVAL
			}
			*t, s.chosenTime = new(time.Unix(int64(wire.seconds), int64(wire.nanoseconds))), true
		}
	}
	return s
}

func (c *call) setattr() {
	f, set := c.file(), c.args.settings()
	var guard *wireTime
	if c.args.bool() {
		guard = new(c.args.time())
	}
	if c.args.Error != nil {
		return
	}
	s := c.server
	unlock := s.locks.lock(f, f)
	before, err := s.stat(f)
	switch {
	case err != nil:
	case guard != nil && *guard != timeOf(before.Ctime):
		err = statusNotSync
	default:
		_, err = c.apply(before, set)
	}
	change := s.since(before)
	unlock()
	c.status(s.makeDurable(err, f.node))
	c.wcc(change)
}

// apply makes the settings, if the user may.
func (c *call) apply(attr *volume.Attr, set settings) (volume.Attr, error) {
	change, err := c.user.permit(attr, set)
	if err != nil || change == (volume.Change{}) {
		return *attr, err
	}
	return c.server.volume.Change(attr.Node, change)
}

// permit returns the change that comes of the settings, by Linux's rules.
func (u *credentials) permit(attr *volume.Attr, set settings) (volume.Change, error) {
	change, gid := set.Change, attr.GID
	if set.err != nil {
		return change, set.err
	}
	if change.Size != nil {
		if err := u.checkData(attr, mayWrite); err != nil {
			return change, err
		}
	}
	if change.GID != nil {
		gid = *change.GID
	}
	changesHands := change.UID != nil || change.GID != nil
	mode := attr.Mode
	if changesHands || change.Size != nil && !u.isRoot() {
		mode = setid.Drop(mode)
	}
	switch {
	case change.UID != nil && *change.UID != attr.UID && !u.isRoot(), gid != attr.GID && !u.actsFor(gid):
		return change, syscall.EPERM
	case u.owns(attr):
	// Another user may name a mode only to say what truncating does to it anyway.
	case changesHands, set.chosenTime, change.Mode != nil && (change.Size == nil || attr.Mode.Type()|*change.Mode != mode):
		return change, syscall.EPERM
	case (change.Atime != nil || change.Mtime != nil) && !u.may(attr, mayWrite):
		return change, syscall.EACCES
	}
	if change.Mode != nil && attr.Mode.Type() != fs.ModeSymlink {
		if mode = attr.Mode.Type() | *change.Mode; !u.actsFor(gid) && u.owns(attr) {
			mode &^= fs.ModeSetgid
		}
	} else if mode == attr.Mode {
		change.Mode = nil
		return change, nil
	}
	change.Mode = &mode
	return change, nil
}
