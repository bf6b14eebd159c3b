package static

import (
	"io/fs"
	"path"
	"strings"
	"syscall"
)

// maxLinks is how many symbolic links one name may pass through, as in os.Root.
const maxLinks = 8

// A confined is a directory of a volume, under the rules of a [Root].
type confined struct {
	volume fs.ReadLinkFS
	dir    string
}

// Confine returns a directory of a volume that no name or link leads out of.
// The volume must not change, since links are followed before a file is opened.
func Confine(volume fs.ReadLinkFS, dir string) (fs.FS, error) {
	name := path.Join(".", path.Clean("/"+dir))
	info, err := fs.Stat(volume, name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: syscall.ENOTDIR}
	}
	return confined{volume, name}, nil
}

func (c confined) Open(name string) (fs.File, error) {
	resolved, err := c.resolve(name)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return c.volume.Open(resolved)
}

func (c confined) Stat(name string) (fs.FileInfo, error) {
	resolved, err := c.resolve(name)
	if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return fs.Stat(c.volume, resolved)
}

// resolve returns the volume's name for a file, with no link in it below the directory.
func (c confined) resolve(name string) (string, error) {
	reached, ahead, links := ".", strings.Split(name, "/"), 0
	for len(ahead) > 0 {
		next := path.Join(reached, ahead[0])
		ahead = ahead[1:]
		if next == ".." {
			return "", fs.ErrPermission
		}
		if next == "." {
			reached = next
			continue
		}
		info, err := c.volume.Lstat(path.Join(c.dir, next))
		switch {
		case err != nil:
			return "", err
		case info.Mode().Type() == fs.ModeSymlink:
			target, err := c.volume.ReadLink(path.Join(c.dir, next))
			if links++; err != nil {
				return "", err
			} else if path.IsAbs(target) {
				return "", fs.ErrPermission
			} else if links > maxLinks {
				return "", syscall.ELOOP
			}
			ahead = append(strings.Split(target, "/"), ahead...)
		case len(ahead) > 0 && !info.IsDir():
			return "", syscall.ENOTDIR
		default:
			reached = next
		}
	}
	return path.Join(c.dir, reached), nil
}
