package main

import (
	"os"
	"syscall"
	"unsafe"
)

const sysRenameat2, sysCopyFileRange, sysStatx, sysSyncfs, sysPreadv2, sysPwritev2 = 316, 326, 332, 306, 327, 328

func legacyCalls() {
	one := func(trap uintptr, name string, second, third uintptr) string {
		return outcome(syscall.RawSyscall(trap, uintptr(unsafe.Pointer(cString(name))), second, third))
	}
	two := func(trap uintptr, name, other string) string {
		return outcome(syscall.RawSyscall(trap, uintptr(unsafe.Pointer(cString(name))), uintptr(unsafe.Pointer(cString(other))), 0))
	}
	one(syscall.SYS_CREAT, "old", 0o640, 0)
	one(syscall.SYS_OPEN, "old2", syscall.O_CREAT, 0o604)
	show("legacy")(one(syscall.SYS_MKDIR, "oldir", 0o750, 0), one(syscall.SYS_CHMOD, "old", 0o611, 0), one(syscall.SYS_CHOWN, "old", 3, 4),
		two(syscall.SYS_SYMLINK, "old", "oldlink"), one(syscall.SYS_LCHOWN, "oldlink", 5, 6), two(syscall.SYS_LINK, "old", "old3"),
		two(syscall.SYS_RENAME, "old3", "oldir/4"), one(syscall.SYS_RMDIR, "oldir", 0, 0), one(syscall.SYS_UNLINK, "oldir", 0, 0),
		one(syscall.SYS_ACCESS, "old2", 1, 0), describe(os.Stat("oldlink")), describe(os.Lstat("oldlink")), describe(os.Stat("old2")))
	show("utime")(syscall.Utime("old", &syscall.Utimbuf{Actime: 5, Modtime: 6}), get(os.Stat("old")).ModTime().UnixNano())
	show("utimes")(syscall.Utimes("old", []syscall.Timeval{{Sec: 1}, {Sec: 2, Usec: 3}}), get(os.Stat("old")).ModTime().UnixNano())
}
