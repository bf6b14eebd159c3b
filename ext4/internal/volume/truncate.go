package volume

import "syscall"

// resize is Change with a size. It waits.
func (v *Volume) resize(n Node, c Change) (Attr, error) {
	switch _, err := v.file(n); {
	case err != nil:
		return Attr{}, err
	case *c.Size < 0:
		return Attr{}, syscall.EINVAL
	case v.writable() != nil:
		return Attr{}, v.writable()
	case *c.Size > v.geo.MaxFileSize():
		return Attr{}, syscall.EFBIG
	}
	claimed := new(wholeFile)
	v.claim(n.Ino, claimed)
	defer v.unclaim(n.Ino, claimed)

	before, err := v.stat(n)
	if err != nil {
		return Attr{}, err
	}
	if *c.Size > before.Size {
		err = v.grow(n, c)
	} else {
		err = v.shrink(n, c, *c.Size < before.Size)
	}
	if err != nil {
		return Attr{}, err
	}
	return v.stat(n)
}

func (v *Volume) grow(n Node, c Change) error {
	if err := v.zeroTail(n.Ino); err != nil {
		return err
	}
	return v.update(func() error {
		in, err := v.file(n)
		if err != nil {
			return err
		}
		// Block pointers do not reach as far as MaxFileSize.
		if err := v.plantTree(in); err != nil {
			return err
		}
		return v.apply(in, c)
	})
}

// shrink also frees blocks that were preallocated beyond the size.
func (v *Volume) shrink(n Node, c Change, cutsData bool) error {
	var done bool
	err := v.update(func() error {
		in, err := v.file(n)
		if err != nil {
			return err
		}
		if err := v.apply(in, c); err != nil {
			return err
		}
		done, err = v.shed(in)
		return err
	})
	if err == nil && !done {
		err = v.shedAll(n.Ino)
	}
	if err != nil || !cutsData || *c.Size%int64(v.geo.BlockSize) == 0 {
		return err
	}
	// Linux counts on zeroes after the end of a file. Written before the
	// commit, a crash could leave them in the middle of one.
	if err := v.commit(v.running.id); err != nil {
		return err
	}
	if err := v.zeroTail(n.Ino); err != nil {
		return err
	}
	return v.update(func() error { // so that the next commit or sync covers the zeroes
		in, err := v.file(n)
		if err == nil {
			v.editInodeTo(in, onlyTimes)
		}
		return err
	})
}
