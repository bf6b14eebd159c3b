package ext4

import (
	"errors"
	"io/fs"
	"syscall"
)

// removeBatch bounds the names that RemoveAll holds for each level of a tree.
const removeBatch = 256

// Remove is [os.Remove]. A file that is open lives on until it is closed.
func (fsys *FS) Remove(name string) error {
	return pathError("remove", name, fsys.onPlace(name, fsys.remove))
}

// RemoveAll is [os.RemoveAll].
func (fsys *FS) RemoveAll(name string) error {
	err := fsys.onPlace(name, fsys.removeTree)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return pathError("RemoveAll", name, err)
}

func (fsys *FS) remove(p place) error {
	if p.name == "." {
		return syscall.EINVAL
	}
	err := fsys.volume.Unlink(p.dir, p.name)
	if errors.Is(err, syscall.EISDIR) {
		err = fsys.volume.Rmdir(p.dir, p.name)
	}
	return err
}

// removeTree cannot loop even on a damaged volume, because Lookup refuses a directory that has another parent.
func (fsys *FS) removeTree(p place) error {
	if err := fsys.remove(p); !errors.Is(err, syscall.ENOTEMPTY) {
		return err
	}
	dir, err := fsys.volume.Lookup(p.dir, p.name)
	if err != nil {
		return err
	}
	for cookie := uint64(0); ; {
		entries, err := fsys.list(dir.Node, &cookie, removeBatch)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			err := fsys.removeTree(place{dir: dir.Node, name: entry.Name})
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if len(entries) < removeBatch {
			return fsys.remove(p)
		}
	}
}
