package ext4

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

// removeBatch bounds the names that RemoveAll holds for each level of a tree.
const removeBatch = 256

// Remove is [os.Remove]. A file that is open lives on until it is closed.
func (fsys *FS) Remove(name string) error {
	return pathError("remove", name, fsys.onPlace(name, fsys.remove))
}

// RemoveAll is [os.RemoveAll].
func (fsys *FS) RemoveAll(name string) error {
	err := fsys.onPlace(name, func(p place) error { return fsys.removeTree(p, map[volume.Node]bool{}) })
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

// removeTree is told the directories that it is inside, so that a cycle on a damaged volume ends it.
func (fsys *FS) removeTree(p place, inside map[volume.Node]bool) error {
	if err := fsys.remove(p); !errors.Is(err, syscall.ENOTEMPTY) {
		return err
	}
	dir, err := fsys.volume.Lookup(p.dir, p.name)
	if err != nil {
		return err
	}
	parent, err := fsys.volume.Lookup(dir.Node, "..")
	if err != nil {
		return err
	}
	if inside[dir.Node] || parent.Node != p.dir || dir.Node == fsys.volume.Root() {
		if again, err := fsys.volume.Lookup(p.dir, p.name); err != nil || again.Node != dir.Node {
			return syscall.ESTALE // it was moved meanwhile
		}
		return fmt.Errorf("%w: directory %d has two parents; run e2fsck", ErrDamaged, dir.Node.Ino)
	}
	inside[dir.Node] = true
	defer delete(inside, dir.Node)
	for cookie := uint64(0); ; {
		entries, err := fsys.list(dir.Node, &cookie, removeBatch)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			err := fsys.removeTree(place{dir: dir.Node, name: entry.Name}, inside)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if len(entries) < removeBatch {
			return fsys.remove(p)
		}
	}
}
