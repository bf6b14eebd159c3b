package volume

import "github.com/duet/duet/ext4/internal/directory"

// ReadDir yields the entries after a cookie, or from "." on if it is zero,
// until yield returns false. A name that is there throughout comes exactly once.
func (v *Volume) ReadDir(n Node, cookie uint64, yield func(Entry) bool) error {
	for first := true; first || cookie < directory.LastCookie; first = false {
		entries, next, err := v.readDirBatch(n, cookie)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if !yield(e) {
				return nil
			}
		}
		cookie = next
	}
	return nil
}

func (v *Volume) readDirBatch(n Node, cookie uint64) (entries []Entry, next uint64, err error) {
	if err := v.lockForCall(); err != nil {
		return nil, 0, err
	}
	defer v.unlockAfterCall()
	dir, err := v.loadDirectory(n)
	if err != nil {
		return nil, 0, err
	}
	return v.dirs.ReadBatch(dir, cookie)
}
