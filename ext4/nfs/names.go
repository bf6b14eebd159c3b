package nfs

import (
	"cmp"
	"errors"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

func (c *call) remove() { c.unlink(c.server.volume.Unlink) }
func (c *call) rmdir()  { c.unlink(c.server.volume.Rmdir) }

func (c *call) unlink(do func(volume.Node, string) error) {
	e := c.entry()
	if c.args.Error != nil {
		return
	}
	s := c.server
	unlock := s.locks.lock(e.dir, e.dir)
	dir, err := c.checkEntry(e, mayWrite|maySearch)
	if err == nil {
		_, err = c.checkRemoval(dir, e)
	}
	if err == nil {
		err = do(dir.Node, e.name)
	}
	change := s.since(dir)
	unlock()
	c.status(s.makeDurable(err, e.dir.node))
	c.wcc(change)
}

// checkRemoval returns the file that has the name, and an error unless the user may remove that name.
func (c *call) checkRemoval(dir *volume.Attr, e entry) (volume.Attr, error) {
	if e.isDots() {
		return volume.Attr{}, syscall.EINVAL
	}
	attr, err := c.server.volume.Lookup(dir.Node, e.name)
	if err == nil {
		err = c.user.checkSticky(dir, &attr)
	}
	return attr, err
}

func (c *call) rename() {
	from, to := c.entry(), c.entry()
	if c.args.Error != nil {
		return
	}
	s := c.server
	unlock := s.locks.lock(from.dir, to.dir)
	fromDir, fromErr := c.checkEntry(from, mayWrite|maySearch)
	toDir, toErr := c.checkEntry(to, mayWrite|maySearch)
	err := cmp.Or(fromErr, toErr)
	if err == nil {
		err = c.move(fromDir, from, toDir, to)
	}
	fromChange, toChange := s.since(fromDir), s.since(toDir)
	unlock()
	c.status(s.makeDurable(err, to.dir.node, from.dir.node))
	c.wcc(fromChange)
	c.wcc(toChange)
}

func (c *call) move(fromDir *volume.Attr, from entry, toDir *volume.Attr, to entry) error {
	moved, err := c.checkRemoval(fromDir, from)
	if err != nil {
		return err
	}
	if _, err := c.checkRemoval(toDir, to); err != nil && !errors.Is(err, syscall.ENOENT) {
		return err
	}
	if moved.Mode.IsDir() && fromDir.Node != toDir.Node { // its ".." changes
		if err := c.user.checkDir(&moved, mayWrite); err != nil {
			return err
		}
	}
	return c.server.volume.Rename(fromDir.Node, from.name, toDir.Node, to.name)
}

func (c *call) link() {
	f, e := c.file(), c.entry()
	if c.args.Error != nil {
		return
	}
	s := c.server
	unlock := s.locks.lock(f, e.dir)
	dir, dirErr := c.checkEntry(e, mayWrite|maySearch)
	_, fileErr := s.stat(f)
	err := cmp.Or(fileErr, dirErr)
	if err == nil {
		err = s.volume.Link(f.node, dir.Node, e.name)
	}
	change := s.since(dir)
	after, _ := s.stat(f)
	unlock()
	c.status(s.makeDurable(err, e.dir.node, f.node))
	c.postOp(after)
	c.wcc(change)
}
