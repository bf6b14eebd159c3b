package nfs

import (
	"github.com/duet/duet/ext4/internal/volume"
)

// The bits of ACCESS.
const (
	accessRead = 1 << iota
	accessLookup
	accessModify
	accessExtend
	accessDelete
	accessExecute
)

const (
	// properties are FSF3_LINK, FSF3_SYMLINK, FSF3_HOMOGENEOUS and FSF3_CANSETTIME.
	properties       = 0x1b
	preferredListing = 64 << 10
	maxLinkCount     = 65000
)

func (c *call) getattr() {
	f := c.file()
	if c.args.Error != nil {
		return
	}
	if attr, err := c.server.stat(f); c.status(err) {
		c.server.encodeAttributes(&c.reply, attr)
	}
}

func (c *call) lookup() {
	e := c.entry()
	if c.args.Error != nil {
		return
	}
	var found volume.Attr
	dir, err := c.checkEntry(e, maySearch)
	if err == nil {
		found, err = c.server.find(dir.Node, e.name)
	}
	if c.status(err) {
		c.server.encodeHandle(&c.reply, found.Node)
		c.postOp(&found)
	}
	c.postOp(dir)
}

// describe starts the results of an inquiry about f. It returns nil if there is no more to say.
func (c *call) describe(f file) *volume.Attr {
	if c.args.Error != nil {
		return nil
	}
	attr, err := c.server.stat(f)
	c.status(err)
	c.postOp(attr)
	return attr
}

func (c *call) access() {
	f, asked := c.file(), c.args.uint32()
	attr := c.describe(f)
	if attr == nil {
		return
	}
	var granted uint32
	grant := func(needed right, bits uint32) {
		if c.user.may(attr, needed) {
			granted |= bits
		}
	}
	grant(mayRead, accessRead)
	if attr.Mode.IsDir() {
		grant(maySearch, accessLookup)
		grant(mayWrite|maySearch, accessModify|accessExtend|accessDelete)
	} else {
		grant(maySearch, accessExecute)
		grant(mayWrite, accessModify|accessExtend)
	}
	// A pipe or a device is written on the client, not on the volume.
	if (attr.Mode.IsDir() || attr.Mode.IsRegular()) && c.server.volume.ReadOnlyReason() != nil {
		granted &^= accessModify | accessExtend | accessDelete
	}
	c.reply.uint32(granted & asked)
}

func (c *call) readlink() {
	f := c.file()
	if c.args.Error != nil {
		return
	}
	var target string
	attr, err := c.server.stat(f)
	if err == nil {
		target, err = c.server.volume.Readlink(f.node)
	}
	c.status(err)
	if c.postOp(attr); err == nil {
		tail := newEncoder(c.reserveTail(opaqueSize(len(target))))
		tail.string(target)
		c.tail = tail.written()
	}
}

func (c *call) fsstat() {
	if c.describe(c.file()) != nil {
		u := c.server.volume.Usage()
		c.reply.uint64(uint64(u.Bytes), uint64(u.FreeBytes), uint64(u.FreeBytes))
		c.reply.uint64(uint64(u.Inodes), uint64(u.FreeInodes), uint64(u.FreeInodes))
		c.reply.uint32(0) // seconds for which this holds
	}
}

func (c *call) fsinfo() {
	if c.describe(c.file()) != nil {
		u := c.server.volume.Usage()
		for range 2 { // reading, then writing: the most, the best, and the unit
			c.reply.uint32(maxTransfer, maxTransfer, uint32(u.BlockSize))
		}
		c.reply.uint32(preferredListing)
		c.reply.uint64(uint64(u.MaxFileSize))
		c.reply.uint32(0, 1, properties) // times are to the nanosecond
	}
}

func (c *call) pathconf() {
	if c.describe(c.file()) != nil {
		const refusesLongNames, restrictsChown, ignoresCase, preservesCase = 1, 1, 0, 1
		c.reply.uint32(maxLinkCount, maxName, refusesLongNames, restrictsChown, ignoresCase, preservesCase)
	}
}
