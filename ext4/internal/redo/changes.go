package redo

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/duet/duet/ext4/internal/layout"
)

var (
	errMalformed = errors.New("the log of uncommitted changes is malformed")
	// ErrOvertaken says that the log must not be replayed.
	ErrOvertaken = errors.New("another program has written to the volume since the log of uncommitted changes was made")
)

// Changes is what a log does to the last commit.
type Changes struct {
	// Metadata has the last version of each changed block. They must be committed together, after Contents.
	Metadata map[uint64][]byte
	// Contents has the writes to each block of a file, in their order.
	Contents map[uint64][]Write
	// WrittenThrough lists blocks of files whose version on the device is newer than any in the journal.
	WrittenThrough []layout.Run

	blockSize int
	blocks    uint64
	header    *header
}

// A Write changes a part of one block.
type Write struct {
	Offset int
	Data   []byte
	// Fresh says that the block's old contents do not count: what Data does not cover becomes zeroes.
	Fresh bool
}

// Parse reads the memory of a log whose writer has ended, for a volume of so many blocks. It copies only the part that is in use.
func Parse(memory *io.SectionReader, blockSize int, blocks uint64) (*Changes, error) {
	start := make([]byte, headerSize)
	if _, err := memory.ReadAt(start, 0); err != nil {
		return nil, err
	}
	c := &Changes{Metadata: map[uint64][]byte{}, Contents: map[uint64][]Write{}, blockSize: blockSize, blocks: blocks, header: headerOf(start)}
	halves, order := [2]uint64{c.header.halves[0].Load(), c.header.halves[1].Load()}, []int64{0, 1}
	if uint32(halves[1]>>32)+1 == uint32(halves[0]>>32) {
		slices.Reverse(order)
	}
	halfSize := (memory.Size() - headerSize) / 2
	for _, i := range order {
		length := int64(uint32(halves[i]))
		if length > halfSize {
			return nil, errMalformed
		}
		records := make([]byte, length)
		if n, err := memory.ReadAt(records, headerSize+i*halfSize); n < len(records) {
			return nil, err
		}
		if err := c.addAll(records); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *Changes) addAll(records []byte) error {
	for len(records) >= recordHeaderSize {
		k, length, off := kind(native.Uint32(records)), uint64(native.Uint32(records[4:])), native.Uint64(records[8:])
		records = records[recordHeaderSize:]
		size := uint64(c.blockSize)
		if off > c.blocks*size || length > min(c.blocks*size-off, layout.MaxExtentBlocks*size) || k.hasBytes() && length > uint64(len(records)) {
			return errMalformed
		}
		var p []byte
		if k.hasBytes() {
			p, records = records[:length], records[length:]
		}
		if !c.add(k, layout.Run{Start: off / size, Count: length / size}, int(off%size), p) {
			return errMalformed
		}
	}
	if len(records) > 0 {
		return errMalformed
	}
	return nil
}

// add takes one record, whose range starts skip bytes into r.
func (c *Changes) add(k kind, r layout.Run, skip int, p []byte) (valid bool) {
	switch k {
	case metadata:
		if skip == 0 && len(p) == c.blockSize {
			c.Metadata[r.Start] = bytes.Clone(p)
			return true
		}
		image := c.Metadata[r.Start]
		if skip+len(p) > len(image) {
			return false
		}
		copy(image[skip:], p)
	case contents, freshContents:
		for block := r.Start; len(p) > 0; block, skip = block+1, 0 {
			n := min(len(p), c.blockSize-skip)
			w := Write{Offset: skip, Data: p[:n], Fresh: k == freshContents || n == c.blockSize}
			if w.Fresh {
				delete(c.Contents, block)
			}
			c.Contents[block], p = append(c.Contents[block], w), p[n:]
		}
	case freedMetadata:
		for block := r.Start; block < r.End(); block++ {
			delete(c.Metadata, block)
		}
	case writtenThrough:
		for block := r.Start; block < r.End(); block++ {
			delete(c.Contents, block)
		}
		c.WrittenThrough = append(c.WrittenThrough, r)
	default:
		return false
	}
	return true
}

// CheckStamps gives ErrOvertaken unless the device is as the log's writer left it.
func (c *Changes) CheckStamps(read func(p []byte, block uint64) error) error {
	data := make([]byte, c.blockSize)
	for i := range c.header.stamps {
		block, sums := c.header.stamps[i].block.Load(), c.header.stamps[i].sums.Load()
		if err := read(data, block); err != nil {
			return err
		}
		if sum := stampSum(data); sum != uint32(sums) && sum != uint32(sums>>32) {
			return fmt.Errorf("block %d: %w", block, ErrOvertaken)
		}
	}
	return nil
}
