package file

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var errInUse = fmt.Errorf("it is open elsewhere: %w; close it there, or make every opener read-only", unix.EBUSY)

// lockLimit is how long to wait for another's lock to end.
func lockLimit(isImage bool) time.Duration {
	if isImage {
		return time.Second // The lock of a process that was killed lasts until its last writes have ended.
	}
	return 5 * time.Second // Another reader holds a device for an instant, and udev locks it for a while after each close.
}

// examine refuses what cannot be a disk, and an image that the kernel uses.
func examine(path string) (isImage bool, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return false, explainOpen(err)
	case info.Mode().IsRegular():
		return true, refuseLoopBacking(info)
	case info.Mode().Type() != fs.ModeDevice:
		return false, errors.New("it is not a file or a block device; name a disk or its image")
	}
	return false, nil
}

// claim opens path for one writer, or for any number of readers.
func claim(path string, readOnly bool) (*os.File, error) {
	isImage, err := examine(path)
	if err != nil {
		return nil, err
	}
	access := os.O_RDWR
	if readOnly {
		access = os.O_RDONLY
	}
	open := claimDevice
	if isImage {
		open = claimImage
	}
	return retryWhileBusy(lockLimit(isImage), func() (*os.File, error) { return open(path, access) })
}

// retryWhileBusy tries again while a device is busy, for a second, or is locked, for patience.
// Only our own pauses count, so that a stall of the machine does not use up the limit.
func retryWhileBusy(patience time.Duration, open func() (*os.File, error)) (*os.File, error) {
	const pause = 25 * time.Millisecond
	for waited := time.Duration(0); ; waited += pause {
		f, err := open()
		limit := time.Second
		if errors.Is(err, errInUse) {
			limit = patience
		}
		if !errors.Is(err, unix.EBUSY) || waited >= limit {
			return f, err
		}
		time.Sleep(pause)
	}
}

// claimImage tries the locks as a reader first. An open for writing, even one
// that the locks then refuse, would look like an intruder to the image's writer.
func claimImage(path string, access int) (*os.File, error) {
	f, err := openLocked(path, os.O_RDONLY)
	if err != nil || access == os.O_RDONLY {
		return f, err
	}
	release(f)
	return openLocked(path, access)
}

// claimDevice relies on O_EXCL, which fails on a mounted device and keeps it
// from being mounted. A reader only tries it, so as to let other readers in.
func claimDevice(path string, access int) (*os.File, error) {
	f, err := openLocked(path, access|os.O_EXCL)
	if err != nil || access != os.O_RDONLY {
		return f, err
	}
	release(f)
	return openLocked(path, access)
}

func openLocked(path string, flags int) (*os.File, error) {
	f, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return nil, explainOpen(err)
	}
	exclusive := flags&os.O_RDWR != 0
	if err = lockFile(f, exclusive); err == nil {
		err = lockBytes(f, exclusive)
	}
	if err != nil {
		release(f)
		return nil, explainLock(err)
	}
	return f, nil
}

func lockFile(f *os.File, exclusive bool) error {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	return unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
}

func explainLock(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EACCES):
		return errInUse
	}
	return fmt.Errorf("lock it against other openers: %w; move it to a file system that has locks", err)
}

// release unlocks f by hand, since a child between fork and exec keeps it open.
func release(f *os.File) {
	unlockBytes(f)
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	_ = f.Close()
}

func explainOpen(err error) error {
	err = errors.Unwrap(err) // package nvme adds the path
	switch {
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%w; check the path, or make an image, as with truncate -s 1G", err)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("it is mounted or open elsewhere: %w; unmount it or close it there", err)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		return fmt.Errorf("%w; grant access to it, or, if reading is enough, add the option readonly, as in PATH?readonly", err)
	}
	return err
}
