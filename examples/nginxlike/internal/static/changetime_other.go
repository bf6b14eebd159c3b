//go:build !linux

package static

import "io/fs"

func changeTime(fs.FileInfo) int64 { return 0 }
