package volume

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/layout"
)

// stepBlocks is how many blocks a long job may change or revoke before it ends its step.
const stepBlocks = 24

// A step takes the volume from one consistent state to the next. It joins the
// running transaction whole, or is undone.
type step struct {
	now    time.Time
	edits  []edit
	inodes []editedInode
	freed  []freedRun
	// revoked counts the blocks of metadata in freed.
	revoked uint64
	undo    []func()
	// spare holds the memory of earlier edits.
	spare [][]byte
}

type edit struct {
	*buffer
	// before is nil for a block that the step allocated.
	before     []byte
	roleBefore role
}

type editedInode struct {
	inode
	depth depth
}

type freedRun struct {
	layout.Run
	metadata bool
}

func (s *step) long() bool { return len(s.edits)+int(s.revoked) >= stepBlocks }

// update runs change as one step, and again if a commit may give it the space
// that it lacked. It waits, before change but not during it.
func (v *Volume) update(change func() error) error {
	for retried := false; ; retried = true {
		for v.running.size(v.geo) >= v.maxDirty && v.writable() == nil {
			if err := v.commit(v.running.id); err != nil {
				return err
			}
		}
		if err := v.writable(); err != nil {
			return err
		}
		err := v.attempt(change)
		if retried || !errors.Is(err, syscall.ENOSPC) || !v.freeing() {
			return err
		}
		if err := v.commit(v.running.id); err != nil {
			return err
		}
	}
}

func (v *Volume) attempt(change func() error) error {
	s, free := &v.step, v.free
	s.now = time.Now()
	err := change()
	if err == nil {
		v.keepStep()
	} else {
		v.undoStep()
		v.free = free
	}
	for _, e := range s.edits {
		if e.before != nil {
			s.spare = append(s.spare, e.before)
		}
	}
	*s = step{edits: s.edits[:0], inodes: s.inodes[:0], freed: s.freed[:0], undo: s.undo[:0], spare: s.spare}
	v.trimCache()
	return err
}

func (v *Volume) keepStep() {
	s, t := &v.step, v.running
	for _, in := range s.inodes {
		in.SetChecksum(in.sum)
		t.inodes[in.ino] = max(t.inodes[in.ino], in.depth)
	}
	for _, e := range s.edits {
		v.seal(e.buffer)
		t.dirty[e.block] = e.buffer
	}
	for _, r := range s.freed {
		t.freed = append(t.freed, r.Run)
		for block := r.Start; r.metadata && block < r.End(); block++ {
			v.cache.Delete(block)
			delete(t.dirty, block)
			t.revoked = append(t.revoked, block)
		}
	}
	if len(s.edits) > 0 {
		v.arm()
	}
}

func (v *Volume) undoStep() {
	for _, e := range v.step.edits {
		if e.before == nil {
			v.cache.Delete(e.block)
		}
		copy(e.data, e.before)
		e.role = e.roleBefore
	}
	for _, undo := range slices.Backward(v.step.undo) {
		undo()
	}
}

// edit must come before any change to a buffer.
func (v *Volume) edit(b *buffer) {
	s := &v.step
	if b.edited(s) {
		return
	}
	var before []byte
	if n := len(s.spare) - 1; n >= 0 {
		before, s.spare = s.spare[n][:0], s.spare[:n]
	}
	s.edits = append(s.edits, edit{b, append(before, b.data...), b.role})
}

func (b *buffer) edited(s *step) bool {
	return slices.ContainsFunc(s.edits, func(e edit) bool { return e.buffer == b })
}

// blank is buffer and edit for a block that holds nothing of worth. It is all zeroes.
func (v *Volume) blank(block uint64, as role) *buffer {
	b := &buffer{block: block, data: make([]byte, v.geo.BlockSize), role: as}
	v.cache.Put(block, b)
	v.step.edits = append(v.step.edits, edit{buffer: b})
	return b
}
