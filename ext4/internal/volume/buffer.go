package volume

import (
	"bytes"
	"slices"

	"github.com/duet/duet/ext4/internal/layout"
)

// A use is what a block of metadata holds.
type use uint8

const (
	unchecked use = iota
	bitmapUse
	treeUse
	pointersUse
	leafUse
	indexRootUse
	indexNodeUse
	targetUse
	xattrUse
	orphansUse
)

// A role is what a buffer was checked as. A block that turns up in two is damage.
type role struct {
	use   use
	owner uint32
	sum   layout.Sum
}

// A buffer is the current version of a block of metadata.
type buffer struct {
	block uint64
	data  []byte
	role  role
}

// cached finds a block's buffer without reading.
func (v *Volume) cached(block uint64) *buffer {
	if b := v.cache.Get(block); b != nil {
		return b
	}
	b := v.running.dirty[block]
	if b == nil {
		image := v.logged[block]
		if v.committing != nil && v.committing.images[block] != nil {
			image = v.committing.images[block]
		}
		if image == nil {
			return nil
		}
		b = &buffer{block: block, data: bytes.Clone(image)}
	}
	v.cache.Put(block, b)
	return b
}

// buffer returns a block, which check has vetted since it came into memory.
func (v *Volume) buffer(block uint64, as role, check func([]byte) error) (*buffer, error) {
	b := v.cached(block)
	if b == nil {
		b = &buffer{block: block, data: make([]byte, v.geo.BlockSize)}
		if err := v.disk.Read(b.data, block); err != nil {
			return nil, err
		}
		v.cache.Put(block, b)
	}
	switch {
	case b.role == as:
		return b, nil
	case b.role.use != unchecked:
		return nil, v.damaged("block %d has two uses", block)
	case check != nil:
		if err := check(b.data); err != nil {
			return nil, v.damaged("block %d: %v", block, err)
		}
	}
	b.role = as
	return b, nil
}

// prefetch brings neighbouring blocks of an inode table with one read.
func (v *Volume) prefetch(r layout.Run) error {
	data := make([]byte, int(r.Count)*v.geo.BlockSize)
	if err := v.disk.Read(data, r.Start); err != nil {
		return err
	}
	block := r.Start
	for part := range slices.Chunk(data, v.geo.BlockSize) {
		if v.cached(block) == nil {
			v.cache.Put(block, &buffer{block: block, data: bytes.Clone(part)})
		}
		block++
	}
	return nil
}

// trimCache is called only while nobody holds a buffer, so that a block never has two.
func (v *Volume) trimCache() {
	for v.cache.Len() > v.maxCached {
		v.cache.Evict()
	}
}

// passed keeps a long scan within the cache's bound. The caller no longer holds b.
func (v *Volume) passed(b *buffer) {
	if v.cache.Len() > v.maxCached && !b.edited(&v.step) {
		v.cache.Delete(b.block)
	}
}

// seal sets the checksum of a buffer that has one for the whole block.
func (v *Volume) seal(b *buffer) {
	switch sum := b.role.sum; b.role.use {
	case treeUse:
		layout.TreeNode(b.data).SetChecksum(sum)
	case leafUse:
		layout.SetLeafChecksum(b.data, sum)
	case indexRootUse, indexNodeUse:
		layout.SetIndexChecksum(b.data, b.role.use == indexRootUse, sum)
	case xattrUse:
		layout.XattrBlock(b.data).SetChecksum(b.block, sum)
	case orphansUse:
		layout.OrphanBlock(b.data).SetChecksum(b.block, sum)
	}
	if b == v.super {
		setRecoveryFlag(v.superblock(), true)
	}
}
