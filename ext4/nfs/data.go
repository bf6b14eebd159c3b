package nfs

import (
	"cmp"
	"errors"
	"io"
	"math"
	"syscall"

	"github.com/duet/duet/ext4/internal/setid"
	"github.com/duet/duet/ext4/internal/volume"
)

// How far a write must get before its reply: stable_how.
const (
	unstable = iota
	dataSync
	fileSync
)

func (c *call) read() {
	f, offset, count := c.file(), c.args.uint64(), c.args.uint32()
	if c.args.Error != nil {
		return
	}
	attr, err := c.server.stat(f)
	if err == nil {
		err = c.user.checkData(attr, mayRead|maySearch) // a client reads a program to run it
	}
	var n int
	if err == nil && offset < uint64(attr.Size) {
		size := int(min(uint64(count), maxTransfer, uint64(attr.Size)-offset))
		if n, err = c.fetch(attr, int64(offset), size); errors.Is(err, io.EOF) {
			attr.Size, err = int64(offset)+int64(n), nil // it has just shrunk
		}
		if err == nil {
			c.tail = (*c.buffer)[headroom:][:padded(n)]
			clear(c.tail[n:])
		}
	}
	c.status(err)
	if c.postOp(attr); err == nil {
		c.reply.uint32(uint32(n))
		c.reply.bool(offset+uint64(n) >= uint64(attr.Size))
		c.reply.uint32(uint32(n))
	}
}

func (c *call) write() {
	f, offset, count, stable, data := c.file(), c.args.uint64(), c.args.uint32(), c.args.choice(fileSync), c.args.bytes(maxRecord)
	if c.args.Error != nil {
		return
	}
	s := c.server
	verifier := s.verifier.Load() // before the write, which a failed sync may take with it
	var n int
	var err error = syscall.EINVAL
	if uint64(count) <= uint64(len(data)) {
		n, err = c.store(f, data[:min(count, maxTransfer)], offset, stable)
	}
	switch {
	case err != nil:
	case stable == dataSync:
		err = s.flush(s.volume.SyncData, f.node)
	case stable == fileSync:
		err = s.flush(s.volume.SyncNode, f.node)
	}
	// Writes to one file run in parallel, so none can say how it was just before.
	var after *volume.Attr
	if c.behind == nil {
		after, _ = s.stat(f)
	}
	c.status(err)
	if c.wcc(wcc{after: after}); err == nil {
		c.reply.uint32(uint32(n), stable)
		c.reply.uint64(verifier)
	}
}

func (c *call) store(f file, data []byte, offset uint64, stable uint32) (int, error) {
	s := c.server
	lock := s.locks.of(f)
	lock.RLock()
	defer lock.RUnlock()
	attr, err := s.statNow(f)
	if err == nil {
		err = c.user.checkData(attr, mayWrite)
	}
	switch {
	case err != nil || len(data) == 0:
		return 0, err
	case offset > math.MaxInt64-maxTransfer:
		return 0, syscall.EFBIG
	}
	if mode := setid.Drop(attr.Mode); mode != attr.Mode && !c.user.isRoot() {
		if _, err := s.volume.Change(f.node, volume.Change{Mode: &mode}); err != nil {
			return 0, err
		}
	}
	if stable == unstable && c.writeBehind(f.node, data, int64(offset)) {
		return len(data), nil
	}
	s.backlog.await(f.node)
	n, err := s.volume.WriteAt(f.node, data, int64(offset))
	if err == nil {
		c.connection.wroteTo.Store(f.node.Ino)
	}
	if n > 0 && errors.Is(err, syscall.ENOSPC) {
		err = nil // the client sends the rest, and learns then
	}
	return n, err
}

func (c *call) commit() {
	f, _, _ := c.file(), c.args.uint64(), c.args.uint32() // the range: we do the whole file
	if c.args.Error != nil {
		return
	}
	s := c.server
	attr, err := s.stat(f)
	if err != nil || c.user.checkData(attr, mayWrite) == nil { // a reader's COMMIT must not use up a failure that is meant for a writer
		err = cmp.Or(err, s.backlog.takeFailure(f.node))
	}
	err = s.makeDurable(err, f.node)
	after, _ := s.stat(f)
	c.status(err)
	if c.wcc(wcc{after: after}); err == nil {
		c.reply.uint64(s.verifier.Load())
	}
}
