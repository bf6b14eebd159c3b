package ext4

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

const (
	// maxLinks bounds the symbolic links that one name may lead through, as in Linux.
	maxLinks = 40
	// maxAttempts bounds how often an operation starts again because what it found has gone.
	maxAttempts = 1000
)

// A place is where a name leads: an entry of a directory, which may be vacant.
type place struct {
	dir     volume.Node
	name    string
	wantDir bool // the target of a symbolic link ended in a slash
}

// following says what to do about a symbolic link at the end of a name.
type following uint8

const (
	noFollow following = iota
	follow
	followToCreate // like follow, but a target that ends in a slash gives EISDIR without a lookup
)

// validName is fs.ValidPath, but admits the names that Linux stores in other encodings.
func validName(name string) bool {
	return (fs.ValidPath(name) || fs.ValidPath(strings.ToValidUTF8(name, "?"))) && strings.IndexByte(name, 0) < 0
}

// A walk resolves one name.
type walk struct {
	volume *volume.Volume
	links  int
}

// locate follows all of path but its last element.
func (w *walk) locate(dir volume.Node, path string) (place, error) {
	if strings.HasPrefix(path, "/") {
		dir = w.volume.Root()
	}
	wantDir := strings.HasSuffix(path, "/")
	if path = strings.Trim(path, "/"); path == "" {
		path = "."
	}
	for {
		name, rest, more := strings.Cut(path, "/")
		if !more {
			return place{dir, name, wantDir}, nil
		}
		_, attr, err := w.look(place{dir, name, true}, follow)
		if err != nil {
			return place{}, err
		}
		dir, path = attr.Node, strings.TrimLeft(rest, "/")
	}
}

// look returns what is at p. With ENOENT it also returns the place where the file would be, if its directory exists.
func (w *walk) look(p place, f following) (place, volume.Attr, error) {
	for {
		if f == followToCreate && p.wantDir {
			return place{}, volume.Attr{}, syscall.EISDIR
		}
		attr, err := w.volume.Lookup(p.dir, p.name)
		if err != nil {
			return p, attr, err
		}
		if attr.Mode.Type() != fs.ModeSymlink || f == noFollow {
			if p.wantDir && !attr.Mode.IsDir() {
				err = syscall.ENOTDIR
			}
			return p, attr, err
		}
		w.links++
		if w.links > maxLinks {
			return place{}, attr, syscall.ELOOP
		}
		target, err := w.volume.Readlink(attr.Node)
		if err != nil {
			return place{}, attr, err
		}
		next, err := w.locate(p.dir, target)
		if err != nil {
			return place{}, attr, err
		}
		next.wantDir = next.wantDir || p.wantDir
		p = next
	}
}

func (w *walk) start(name string) (place, error) {
	if !validName(name) {
		return place{}, fs.ErrInvalid
	}
	return w.locate(w.volume.Root(), name)
}

// locate returns the place of name itself, whatever is there.
func (fsys *FS) locate(name string) (place, error) {
	w := walk{volume: fsys.volume}
	return w.start(name)
}

// find returns what name leads to, as [walk.look] does.
func (fsys *FS) find(name string, f following) (place, volume.Attr, error) {
	w := walk{volume: fsys.volume}
	p, err := w.start(name)
	if err != nil {
		return place{}, volume.Attr{}, err
	}
	return w.look(p, f)
}

// retryIfStale repeats an operation that lost a race with a removal. So a name that
// is replaced by Rename always leads to the old file or the new.
func retryIfStale(operation func() error) (err error) {
	for range maxAttempts {
		if err = operation(); !errors.Is(err, syscall.ESTALE) {
			break
		}
	}
	return err
}

// onFile runs an operation on what name leads to.
func (fsys *FS) onFile(op, name string, f following, do func(volume.Attr) error) error {
	return pathError(op, name, retryIfStale(func() error {
		_, attr, err := fsys.find(name, f)
		if err != nil {
			return err
		}
		return do(attr)
	}))
}

// onPlace runs an operation on name's entry in its directory.
func (fsys *FS) onPlace(name string, do func(place) error) error {
	return retryIfStale(func() error {
		p, err := fsys.locate(name)
		if err != nil {
			return err
		}
		return do(p)
	})
}

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}
