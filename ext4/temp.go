package ext4

import (
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
)

var errPatternHasSlash = errors.New("the pattern contains a slash; put the directory in the argument dir")

// CreateTemp is [os.CreateTemp], except that an empty dir means the volume's root.
func (fsys *FS) CreateTemp(dir, pattern string) (f *File, err error) {
	_, err = withUnusedName("createtemp", dir, pattern, func(name string) (err error) {
		f, err = fsys.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	return f, err
}

// MkdirTemp is [os.MkdirTemp], except that an empty dir means the volume's root.
func (fsys *FS) MkdirTemp(dir, pattern string) (string, error) {
	return withUnusedName("mkdirtemp", dir, pattern, func(name string) error { return fsys.Mkdir(name, 0o700) })
}

// withUnusedName calls create with random names until one is free. A number replaces the pattern's last star, or else follows the pattern.
func withUnusedName(op, dir, pattern string, create func(name string) error) (name string, err error) {
	if strings.Contains(pattern, "/") {
		return "", pathError(op, pattern, errPatternHasSlash)
	}
	prefix, suffix := pattern, ""
	if star := strings.LastIndexByte(pattern, '*'); star >= 0 {
		prefix, suffix = pattern[:star], pattern[star+1:]
	}
	if cmp.Or(dir, ".") != "." {
		prefix = dir + "/" + prefix
	}
	for range maxAttempts {
		name = prefix + strconv.FormatUint(uint64(rand.Uint32()), 10) + suffix
		if err = create(name); !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	if err != nil {
		return "", err
	}
	return name, nil
}
