package file

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
)

// QEMU says what it does with an image by shared locks on single bytes, and looks for those of others (block/file-posix.c).
const (
	qemuReads         = 100
	qemuWrites        = 101
	qemuForbidsWrites = 201
)

// lockPartition locks a range of bytes, which conflicts with the locks of whoever has the whole file.
func lockPartition(f *os.File, off, size int64, exclusive bool) error {
	if err := lockFile(f, false); err != nil {
		return err
	}
	if !exclusive {
		return lockRange(f, unix.F_RDLCK, off, size)
	}
	for _, at := range []int64{qemuWrites, qemuForbidsWrites} {
		if err := lockRange(f, unix.F_RDLCK, at, 1); err != nil {
			return err
		}
	}
	other := unix.Flock_t{Type: unix.F_WRLCK, Start: qemuReads, Len: 1}
	if err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &other); err != nil {
		return err
	}
	if other.Type != unix.F_UNLCK {
		return unix.EAGAIN
	}
	return lockRange(f, unix.F_WRLCK, off, size)
}

func lockRange(f *os.File, kind int16, off, size int64) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: off, Len: size})
}

// holdKernelPartitions opens with O_EXCL the kernel's partitions that share
// bytes with a range of a disk. That fails if one is mounted, and keeps it from being mounted.
func holdKernelPartitions(disk *os.File, off, size int64) (held []*os.File, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(disk.Fd()), &stat); err != nil {
		return nil, err
	}
	openExclusively := func(path string) (*os.File, error) {
		return retryWhileBusy(time.Second, func() (*os.File, error) {
			f, err := os.OpenFile(path, os.O_RDONLY|os.O_EXCL, 0)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, explainOpen(err))
			}
			return f, nil
		})
	}
	const sys = sysfs.Host
	folder := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
	numbers, _ := filepath.Glob(folder + "/*/partition")
	for _, number := range numbers {
		part := filepath.Dir(number)
		start, _ := strconv.ParseInt(sys.Read(part, "start"), 10, 64) // both in sectors of 512 bytes
		count, _ := strconv.ParseInt(sys.Read(part, "size"), 10, 64)
		if start*512 >= off+size || (start+count)*512 <= off {
			continue
		}
		f, err := openExclusively("/dev/" + filepath.Base(part))
		if err != nil {
			return held, err
		}
		held = append(held, f)
	}
	if len(held) > 0 {
		return held, nil
	}
	// The kernel does not know the partition, so it can be using only the whole disk.
	whole, err := openExclusively(disk.Name())
	if err != nil {
		return nil, err
	}
	return nil, whole.Close()
}
