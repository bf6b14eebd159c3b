package static

import (
	"io/fs"
	"syscall"
)

// changeTime returns when a file's inode last changed, in nanoseconds. Programs cannot set that time.
func changeTime(info fs.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ctim.Nano()
	}
	return 0
}
