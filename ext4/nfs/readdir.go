package nfs

import (
	"github.com/duet/duet/ext4/internal/volume"
)

const (
	// listingFrame is what a listing has besides entries: the directory's
	// attributes, the cookie verifier, the end of the list and the eof flag.
	listingFrame = 4 + attributesSize + 8 + 4 + 4
	// plusSize is what READDIRPLUS adds to an entry: its attributes and handle.
	plusSize = 4 + attributesSize + 4 + 4 + handleSize
)

// Cookies stay valid whatever happens to the directory, so their verifier is always zero and never checked.

func (c *call) readdir() {
	f, cookie, _, count := c.file(), c.args.uint64(), c.args.uint64(), c.args.uint32()
	c.list(f, cookie, count, false)
}

func (c *call) readdirplus() {
	// The first count, of the names alone, is advice.
	f, cookie, _, _, count := c.file(), c.args.uint64(), c.args.uint64(), c.args.uint32(), c.args.uint32()
	c.list(f, cookie, count, true)
}

func (c *call) list(f file, cookie uint64, count uint32, plus bool) {
	if c.args.Error != nil {
		return
	}
	dir, err := c.server.stat(f)
	if err == nil {
		err = c.user.checkDir(dir, mayRead)
	}
	if err == nil {
		c.tail, err = c.encodeEntries(dir, cookie, int(min(count, maxTransfer))-listingFrame, plus)
	}
	c.status(err)
	if c.postOp(dir); err == nil {
		c.reply.uint64(0)
	}
}

func (c *call) encodeEntries(dir *volume.Attr, cookie uint64, room int, plus bool) ([]byte, error) {
	if room < 0 {
		return nil, statusTooSmall
	}
	s := c.server
	out := newEncoder(c.reserveTail(room + 8))
	var entries []volume.Entry
	end := true
	err := s.volume.ReadDir(dir.Node, cookie, func(e volume.Entry) bool {
		if room -= 4 + 8 + opaqueSize(len(e.Name)) + 8; plus {
			room -= plusSize
		}
		if end = room >= 0; end {
			entries = append(entries, e)
		}
		return end
	})
	switch {
	case err != nil:
		return nil, err
	case len(entries) == 0 && !end:
		return nil, statusTooSmall
	}
	searchable := c.user.checkDir(dir, maySearch) == nil
	for _, e := range entries {
		out.bool(true)
		out.uint64(uint64(e.Ino))
		out.string(e.Name)
		if out.uint64(e.Cookie); plus {
			s.encodePlus(&out, dir.Node, e, searchable)
		}
	}
	out.bool(false)
	out.bool(end)
	return out.written(), nil
}

func (s *server) encodePlus(out *encoder, dir volume.Node, e volume.Entry, searchable bool) {
	if searchable {
		if attr, err := s.find(dir, e.Name); err == nil && attr.Node.Ino == e.Ino {
			out.bool(true)
			s.encodeAttributes(out, &attr)
			out.bool(true)
			s.encodeHandle(out, attr.Node)
			return
		}
	}
	out.bool(false)
	out.bool(false)
}
