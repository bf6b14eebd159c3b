package nfs

import (
	"errors"
	"log/slog"
	"syscall"
)

// A status is an nfsstat3: RFC 1813, section 2.6. MOUNT's have the same numbers.
type status uint32

const (
	statusOK           status = 0
	statusIO           status = 5
	statusNoSpace      status = 28
	statusBadHandle    status = 10001
	statusNotSync      status = 10002
	statusNotSupported status = 10004
	statusTooSmall     status = 10005
	statusBadType      status = 10007
)

func (status) Error() string { return "an NFS status" }

var errnoStatus = map[syscall.Errno]status{
	syscall.EPERM: 1, syscall.ENOENT: 2, syscall.EACCES: 13, syscall.EEXIST: 17, syscall.EXDEV: 18,
	syscall.ENOTDIR: 20, syscall.EISDIR: 21, syscall.EINVAL: 22, syscall.EFBIG: 27, syscall.ENOSPC: statusNoSpace,
	syscall.EROFS: 30, syscall.EMLINK: 31, syscall.ENAMETOOLONG: 63, syscall.ENOTEMPTY: 66, syscall.ESTALE: 70,
	syscall.EOPNOTSUPP: statusNotSupported,
}

// status starts the results, and reports whether they are those of a success.
func (c *call) status(err error) bool {
	c.reply.uint32(uint32(c.server.statusOf(err)))
	return err == nil
}

func (s *server) statusOf(err error) status {
	switch err := err.(type) { //nolint:errorlint // a wrapped errno is the device's, not the file's
	case nil:
		return statusOK
	case status:
		return err
	case syscall.Errno:
		if known, ok := errnoStatus[err]; ok {
			return known
		}
	}
	s.failures.log("nfs: a call failed", slog.Any("error", err))
	if errors.Is(err, syscall.ENOSPC) {
		return statusNoSpace
	}
	return statusIO
}
