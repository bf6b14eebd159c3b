package control

import (
	"crypto/sha256"
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/rundir"
)

// presenceLock is a lock on the byte of netd's folder that stands for a program. Anyone can list locks, so it must not reveal the token.
func presenceLock(token string, kind int16) *unix.Flock_t {
	sum := sha256.Sum256([]byte(token))
	return &unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(sum[:]) >> 2), Len: 1}
}

// MarkPresent shows every keeper that the program with this token still wants its ports, until the program closes the
// files or dies. It takes an open file description lock (fcntl(2)), which holds while the program cannot run and is
// seen from any pid namespace. A program that cannot read the folder goes without.
func MarkPresent(dir, token string) (marks []*os.File) {
	for _, dir := range rundir.Search(dir) {
		if folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
			_ = unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, presenceLock(token, unix.F_RDLCK))
			marks = append(marks, folder)
		}
	}
	return marks
}

// IsPresent reports whether a program has marked itself present in netd's folder.
func IsPresent(dir, token string) bool {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer folder.Close()
	found := presenceLock(token, unix.F_WRLCK)
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, found) == nil && found.Type == unix.F_RDLCK && found.Len == 1
}
