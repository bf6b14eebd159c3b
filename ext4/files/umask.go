//go:build linux && (amd64 || arm64)

package files

import (
	"bytes"
	"io/fs"
	"strconv"
	"syscall"
)

// A umaskReader follows the process's umask. Calls of umask(2) do not pass the hook,
// and using that call to read the value would briefly change it for other threads.
type umaskReader struct {
	status  int // the descriptor of /proc/self/status
	initial fs.FileMode
}

var umask umaskReader

// open runs before the program has goroutines of its own.
func (u *umaskReader) open() {
	u.initial = fs.FileMode(syscall.Umask(0o077))
	syscall.Umask(int(u.initial))
	u.status, _ = syscall.Open("/proc/self/status", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
}

// get returns the value that the process started with if /proc cannot be read.
func (u *umaskReader) get() fs.FileMode {
	var start [128]byte // the umask is on the second line
	_, _ = syscall.Pread(u.status, start[:], 0)
	_, rest, _ := bytes.Cut(start[:], []byte("\nUmask:\t"))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	if mask, err := strconv.ParseUint(string(digits), 8, 9); err == nil {
		return fs.FileMode(mask)
	}
	return u.initial
}
