package file

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme/internal/block"
)

const canErase = false

func bypassCache(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_NOCACHE, 1)
	return err
}

func leastBlockSize(int) int              { return 512 }
func lockBytes(*os.File, bool) error      { return nil }
func preferHugePages([]byte)              {}
func unlockBytes(*os.File)                {}
func refuseLoopBacking(fs.FileInfo) error { return nil }
func erase(int, *block.Command) error     { return unix.ENOTSUP }

// flush uses Sync because that asks for F_FULLFSYNC, which reaches the drive.
func flush(f *os.File) error { return f.Sync() }

// lockPartition locks the whole file, because the system has no locks of ranges that belong to a descriptor.
func lockPartition(f *os.File, _, _ int64, exclusive bool) error { return lockFile(f, exclusive) }

func holdKernelPartitions(*os.File, int64, int64) ([]*os.File, error) { return nil, nil }

func canUseUring() bool { return false }

func newUringQueue(*driver) (block.Queue, error) {
	return nil, errors.New("only Linux has io_uring; add the option io=plain, as in PATH?io=plain")
}
