package nfs

import (
	"encoding/binary"
	"strings"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

// A file handle is the volume's UUID, the inode's number and its generation.
// Clients keep handles across restarts and upgrades, so this never changes.
const (
	handleSize    = 16 + 4 + 4
	maxHandleSize = 64
	// firstInode follows those that ext4 keeps for itself, such as the journal's.
	firstInode = 11
	maxName    = 255
)

// A file is what a handle in the arguments stands for.
type file struct {
	node volume.Node
	err  error // of a handle that cannot be ours
}

func (c *call) file() file {
	b := c.args.bytes(maxHandleSize)
	if len(b) != handleSize {
		return file{err: statusBadHandle}
	}
	node := volume.Node{Ino: binary.BigEndian.Uint32(b[16:]), Generation: binary.BigEndian.Uint32(b[20:])}
	if [16]byte(b) != c.server.uuid || node.Ino < firstInode && node != c.server.volume.Root() {
		return file{err: syscall.ESTALE}
	}
	return file{node: node}
}

func (s *server) encodeHandle(e *encoder, node volume.Node) {
	var b [handleSize]byte
	copy(b[:], s.uuid[:])
	binary.BigEndian.PutUint32(b[16:], node.Ino)
	binary.BigEndian.PutUint32(b[20:], node.Generation)
	e.bytes(b[:])
}

// stat returns nil with an error. It shows every write that was answered, as does find.
func (s *server) stat(f file) (*volume.Attr, error) {
	s.backlog.await(f.node)
	return s.statNow(f)
}

func (s *server) find(dir volume.Node, name string) (volume.Attr, error) {
	behind := !s.backlog.empty()
	attr, err := s.volume.Lookup(dir, name)
	if err == nil && behind {
		s.backlog.await(attr.Node)
		return s.volume.Lookup(dir, name)
	}
	return attr, err
}

// statNow takes a file without a name, which this program has open, to be gone.
func (s *server) statNow(f file) (*volume.Attr, error) {
	if f.err != nil {
		return nil, f.err
	}
	attr, err := s.volume.Stat(f.node)
	switch {
	case err != nil:
		return nil, err
	case attr.Links == 0:
		return nil, syscall.ESTALE
	}
	return &attr, nil
}

// An entry is a name in a directory: diropargs3.
type entry struct {
	dir  file
	name string
}

func (c *call) entry() entry { return entry{c.file(), c.args.string()} }

func (e entry) isDots() bool { return e.name == "." || e.name == ".." }

// checkEntry returns the directory's attributes, if it has any, and whether the user may use the name so.
func (c *call) checkEntry(e entry, wanted right) (dir *volume.Attr, err error) {
	if dir, err = c.server.stat(e.dir); err != nil {
		return nil, err
	}
	switch err = c.user.checkDir(dir, wanted); {
	case err != nil:
	case len(e.name) > maxName:
		err = syscall.ENAMETOOLONG
	case e.name == "" || strings.ContainsAny(e.name, "/\x00"):
		err = syscall.EACCES // RFC 1813, section 3.2
	}
	return dir, err
}
