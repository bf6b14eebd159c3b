//go:build linux && (amd64 || arm64)

package files

import (
	"bytes"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/system/hooked"
)

// These are XATTR_NAME_MAX and XATTR_SIZE_MAX.
const (
	maxXattrName = 255
	maxXattrSize = 64 << 10
)

// serveXattr serves the calls on extended attributes. Their three forms differ only in how they name the file.
func serveXattr(f mounts.File, c *hooked.Call) (int, error) {
	switch c.Trap {
	case unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR, unix.SYS_FLISTXATTR:
		names, err := f.Volume.ListXattr(f.Node)
		if err != nil {
			return 0, err
		}
		return putValue(hooked.BytesAt(c.Pointers[1], c.Args[2]), []byte(strings.Join(append(names, ""), "\x00")))
	}
	name, value := strings.Clone(borrowString(c.Pointers[1], maxXattrName+1)), hooked.BytesAt(c.Pointers[2], c.Args[3])
	if name == "" || len(name) > maxXattrName {
		return 0, syscall.ERANGE
	}
	switch c.Trap {
	case unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_FGETXATTR:
		stored, err := f.Volume.GetXattr(f.Node, name)
		if err != nil {
			return 0, err
		}
		return putValue(value, stored)
	case unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR:
		if len(value) > maxXattrSize {
			return 0, syscall.E2BIG
		}
		return 0, f.Volume.SetXattr(f.Node, name, bytes.Clone(value), volume.XattrMode(c.Args[4]))
	}
	return 0, f.Volume.RemoveXattr(f.Node, name)
}

// putValue only measures the value if the buffer is empty.
func putValue(buffer, value []byte) (int, error) {
	if len(buffer) > 0 && len(buffer) < len(value) {
		return 0, syscall.ERANGE
	}
	copy(buffer, value)
	return len(value), nil
}
