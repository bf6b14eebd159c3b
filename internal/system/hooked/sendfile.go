//go:build linux && (amd64 || arm64)

package hooked

import (
	"errors"
	"io"
	"syscall"
)

// SendFile is sendfile(2) from a file of the kernel's or of a volume's to write, which may take less than it is
// given. It copies through a buffer, and leaves the offset, or else the file's position, after the last byte that was taken.
func SendFile(file int, offset *int64, count uintptr, write func([]byte) (int, syscall.Errno)) (sent int, errno syscall.Errno) {
	if offset == nil {
		if _, err := syscall.Seek(file, 0, io.SeekCurrent); errors.Is(err, syscall.ESPIPE) {
			return 0, syscall.EINVAL // bytes that there is no room for could not be put back
		}
	}
	buffer := GetScratch()
	defer buffer.Release()
	for total := int(min(count, MaxTransfer)); sent < total && errno == 0; {
		var n int
		n, errno = sendChunk(file, offset, buffer[:min(total-sent, len(buffer))], write)
		if sent += n; n < len(buffer) {
			break
		}
	}
	if sent > 0 {
		errno = 0
	}
	return sent, errno
}

func sendChunk(file int, offset *int64, chunk []byte, write func([]byte) (int, syscall.Errno)) (int, syscall.Errno) {
	var got int
	var err error
	if offset == nil {
		got, err = syscall.Read(file, chunk)
	} else {
		got, err = syscall.Pread(file, chunk, *offset)
	}
	if got <= 0 {
		errno, _ := errors.AsType[syscall.Errno](err)
		return 0, errno
	}
	n, errno := write(chunk[:got])
	if offset != nil {
		*offset += int64(n)
	} else if n < got {
		_, _ = syscall.Seek(file, int64(n-got), io.SeekCurrent) // the file has just been that far back
	}
	return n, errno
}
