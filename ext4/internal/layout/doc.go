// Package layout is the on-disk format of ext4, as Linux's
// Documentation/filesystems/ext4 describes it. Each structure is a byte slice
// with methods. The methods of one that has passed its Check stay in bounds.
//
// The main types are Super, Geometry, Group, Inode, TreeNode and Leaf. The package
// does no I/O and has no state, so any goroutine may call it on memory of its own.
package layout

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var le = binary.LittleEndian

// ErrDamaged is wrapped by every error that blames the volume's contents.
var ErrDamaged = errors.New("damaged ext4 volume")

// Damaged makes an error that wraps ErrDamaged and gives the cure.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s; repair it with e2fsck -f", ErrDamaged, fmt.Sprintf(format, args...))
}

var errChecksum = errors.New("wrong checksum")

// A Run is a range of blocks.
type Run struct{ Start, Count uint64 }

// OneBlock is the run of a single block.
func OneBlock(block uint64) Run { return Run{Start: block, Count: 1} }

// End is the first block after the run.
func (r Run) End() uint64 { return r.Start + r.Count }
