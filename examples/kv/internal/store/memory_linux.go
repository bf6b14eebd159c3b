package store

import "golang.org/x/sys/unix"

// keepPagesSmall stops the first item of each class and shard from costing a huge page.
func keepPagesSmall(b []byte) { _ = unix.Madvise(b, unix.MADV_NOHUGEPAGE) }
