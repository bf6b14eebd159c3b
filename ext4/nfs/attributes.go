package nfs

import (
	"io/fs"
	"math"
	"time"

	"github.com/duet/duet/ext4/internal/volume"
)

// fileTypes is indexed by ftype3.
var fileTypes = [...]fs.FileMode{
	1: 0, 2: fs.ModeDir, 3: fs.ModeDevice, 4: fs.ModeDevice | fs.ModeCharDevice, 5: fs.ModeSymlink, 6: fs.ModeSocket, 7: fs.ModeNamedPipe,
}

var specialBits = [...]struct {
	wire uint32
	mode fs.FileMode
}{{0o4000, fs.ModeSetuid}, {0o2000, fs.ModeSetgid}, {0o1000, fs.ModeSticky}}

// attributesSize is that of an fattr3.
const attributesSize = 84

func wireType(mode fs.FileMode) uint32 {
	for number := 2; number < len(fileTypes); number++ {
		if fileTypes[number] == mode.Type() {
			return uint32(number)
		}
	}
	return 1
}

func wireMode(mode fs.FileMode) uint32 {
	wire := uint32(mode.Perm())
	for _, bit := range specialBits {
		if mode&bit.mode != 0 {
			wire |= bit.wire
		}
	}
	return wire
}

func (d *decoder) mode() fs.FileMode {
	wire := d.uint32()
	mode := fs.FileMode(wire).Perm()
	for _, bit := range specialBits {
		if wire&bit.wire != 0 {
			mode |= bit.mode
		}
	}
	return mode
}

// A wireTime is an nfstime3, which runs from 1970 to 2106.
type wireTime struct{ seconds, nanoseconds uint32 }

func timeOf(t time.Time) wireTime {
	return wireTime{uint32(min(max(t.Unix(), 0), math.MaxUint32)), uint32(t.Nanosecond())}
}

func (d *decoder) time() wireTime { return wireTime{d.uint32(), d.uint32()} }

func (e *encoder) time(t time.Time) {
	wire := timeOf(t)
	e.uint32(wire.seconds, wire.nanoseconds)
}

func (s *server) encodeAttributes(e *encoder, a *volume.Attr) {
	e.uint32(wireType(a.Mode), wireMode(a.Mode), a.Links, a.UID, a.GID)
	e.uint64(uint64(a.Size), uint64(a.Allocated))
	e.uint32(a.Major, a.Minor)
	e.raw(s.uuid[:8]) // fsid
	e.uint64(uint64(a.Node.Ino))
	e.time(a.Atime)
	e.time(a.Mtime)
	e.time(a.Ctime)
}

// postOp writes a post_op_attr. a may be nil.
func (c *call) postOp(a *volume.Attr) {
	if c.reply.bool(a != nil); a != nil {
		c.server.encodeAttributes(&c.reply, a)
	}
}

// A wcc is a file before and after a call, by which a client learns whether
// anyone else has changed it. Either may be nil.
type wcc struct{ before, after *volume.Attr }

func (c *call) wcc(w wcc) {
	if c.reply.bool(w.before != nil); w.before != nil {
		c.reply.uint64(uint64(w.before.Size))
		c.reply.time(w.before.Mtime)
		c.reply.time(w.before.Ctime)
	}
	c.postOp(w.after)
}

// since returns the wcc of a file whose earlier attributes were before. The caller has it locked.
func (s *server) since(before *volume.Attr) wcc {
	if before == nil {
		return wcc{}
	}
	after, _ := s.stat(file{node: before.Node})
	return wcc{before, after}
}
