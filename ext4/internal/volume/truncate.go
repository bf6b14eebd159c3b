package volume

import "syscall"

// resizeUnlocking is Change with a size.
func (v *Volume) resizeUnlocking(n Node, c Change) (Attr, error) {
	switch _, err := v.loadFile(n); {
	case err != nil:
		return Attr{}, err
	case *c.Size < 0:
		return Attr{}, syscall.EINVAL
	case v.writable() != nil:
		return Attr{}, v.writable()
	case *c.Size > v.geo.MaxFileSize():
		return Attr{}, syscall.EFBIG
	}
	locked := new(wholeFile)
	locked.keepsBefore = *c.Size
	v.lockRangeUnlocking(n.Ino, locked)
	defer v.releaseRangeUnlocking(n.Ino, locked)

	before, err := v.stat(n)
	if err != nil {
		return Attr{}, err
	}
	if *c.Size > before.Size {
		err = v.growUnlocking(n, c)
	} else {
		err = v.shrinkUnlocking(n, c, *c.Size < before.Size)
	}
	if err != nil {
		return Attr{}, err
	}
	return v.stat(n)
}

func (v *Volume) growUnlocking(n Node, c Change) error {
	if err := v.zeroTailUnlocking(n.Ino); err != nil {
		return err
	}
	return v.updateUnlocking(func() error {
		in, err := v.loadFile(n)
		if err != nil {
			return err
		}
		// Block pointers do not reach as far as MaxFileSize.
		if err := v.extents.Ensure(in); err != nil {
			return err
		}
		return v.apply(in, c)
	})
}

// shrinkUnlocking also frees blocks that were preallocated beyond the size.
func (v *Volume) shrinkUnlocking(n Node, c Change, cutsData bool) error {
	var done bool
	err := v.updateUnlocking(func() error {
		in, err := v.loadFile(n)
		if err != nil {
			return err
		}
		if err := v.apply(in, c); err != nil {
			return err
		}
		done, err = v.freeExcess(in)
		return err
	})
	if err == nil && !done {
		err = v.freeExcessUnlocking(n.Ino)
	}
	if err != nil || !cutsData || *c.Size%int64(v.geo.BlockSize) == 0 {
		return err
	}
	// Linux counts on zeroes after the end of a file. The new size is committed
	// first, or a crash could leave those zeroes in the middle of the file.
	if err := v.committer.CommitUnlocking(); err != nil {
		return err
	}
	return v.zeroTailUnlocking(n.Ino)
}
