package probe

import (
	"errors"
	"fmt"
	"io"
)

var (
	// ErrNotExt4 is matched by every error of Explain but a failure to read.
	ErrNotExt4 = errors.New("no ext4 volume on this disk")
	// ErrBlank is the error of Explain for a disk on which it found no data.
	ErrBlank = fmt.Errorf("%w, which is blank; make one with: mke2fs -t ext4 DEVICE-OR-IMAGE", ErrNotExt4)
	// ErrMember is matched by every error of CheckWhole but a failure to read.
	ErrMember = errors.New("writing to this disk would damage what it is part of")
)

// A content is something that a disk can hold.
type content struct {
	// name completes the sentence "the disk holds ...".
	name string
	// cure tells the user how to reach an ext4 volume from there.
	cure string
}

func (c content) String() string { return "it holds " + c.name + "; " + c.cure }

// Explain returns the error for a disk of size bytes that has no ext4
// superblock. The error names what the disk holds instead.
func Explain(device io.ReaderAt, size int64) error {
	d := newDisk(device, size)
	// The order is from the outermost layer inwards: a RAID member also shows the signatures of its array's content.
	for _, find := range []func(*disk) *content{leadingRAID, anyTrailingRAID, fixedSignature, partitionTable, backupSuperblock, unknownData} {
		switch found := find(d); {
		case d.err != nil:
			return d.err
		case found != nil:
			return fmt.Errorf("%w: %v", ErrNotExt4, found)
		}
	}
	return ErrBlank
}

// CheckWhole is for a disk of size bytes that starts with the superblock of an
// ext4 volume of volumeBytes. It returns an error if the volume does not have
// the disk to itself: either it is one copy of a mirrored volume, or its
// superblock is left over from before the disk joined an array or was partitioned.
func CheckWhole(device io.ReaderAt, size, volumeBytes int64) error {
	d := newDisk(device, size)
	// What lies inside the volume may be the content of any file, so it proves nothing.
	afterVolume := func(d *disk) *content { return trailingRAID(d, volumeBytes) }
	for _, find := range []func(*disk) *content{leadingRAID, afterVolume, partitionTable} {
		switch found := find(d); {
		case d.err != nil:
			return d.err
		case found != nil:
			return fmt.Errorf("%w: %v", ErrMember, found)
		}
	}
	return nil
}
