package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	. "syscall"
	"time"
	"unsafe"
)

const (
	atCWD, atRemoveDir, atFollow, atEmptyPath = -100, 0x200, 0x400, 0x1000
	oPath                                     = 0x200000
	ofdGetLock, ofdSetLock, ofdSetLockWait    = 36, 37, 38
)

func calls() {
	must(os.Chdir(top + "/data"))
	for _, group := range []func(){opening, transfers, longAppends, stackBuffers, space, attributes, directories, locks, copies, legacyCalls} {
		group()
	}
}

func create(name string, flags int) int { return get(Open(name, O_CREAT|O_TRUNC|flags, 0o666)) }

func contents(name string) string { return fmt.Sprintf("%q", get(os.ReadFile(name))) }

func opening() {
	must(os.WriteFile("f", []byte("hello"), 0o644))
	must(os.Mkdir("d", 0o755))
	must(os.Symlink("f", "l"))
	for _, name := range []string{"f", "f/", "f/x", "d", "d/", "l", "none/x", "", ".", strings.Repeat("n", 256), strings.Repeat("d/", 2048)} {
		for _, flags := range []int{O_RDONLY, O_RDWR, O_DIRECTORY, O_NOFOLLOW, O_CREAT | O_EXCL, O_CREAT, oPath | O_NOFOLLOW, O_WRONLY | O_SYNC} {
			fd, err := Open(name, flags, 0o600)
			show(fmt.Sprintf("open %.9s %#x", name, flags))(err)
			if err == nil {
				show("  then")(second(Read(fd, make([]byte, 1))), second(Write(fd, []byte("j"))), Fsync(fd), call(SYS_FCNTL, fd, F_GETFD), Close(fd), Close(fd))
			}
		}
	}
	for _, mask := range []int{0o077, 0, 0o022} {
		Umask(mask)
		name := fmt.Sprint("umask", mask)
		show(name)(Close(create(name, 0)), Mkdir(name+"d", 0o7777), describe(os.Stat(name)), describe(os.Stat(name+"d")))
	}
	fd := create("unlinked", O_RDWR)
	show("unlinked")(Unlink("unlinked"), second(Write(fd, []byte("abc"))), describe(os.NewFile(uintptr(get(Dup(fd))), "").Stat()), Close(fd))
}

func second[T any](_ T, err error) error { return err }

func vectored(trap uintptr, fd int, offset int, buffers ...[]byte) string {
	var v []Iovec
	for _, b := range buffers {
		v = append(v, Iovec{Base: unsafe.SliceData(b), Len: uint64(len(b))})
	}
	return outcome(Syscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&v[0])), uintptr(len(v)), uintptr(offset), 0, 0))
}

func transfers() {
	fd, a, b := create("t", O_RDWR), make([]byte, 3), make([]byte, 20)
	show("writev")(vectored(SYS_WRITEV, fd, 0, []byte("ab"), nil, []byte("cde")), vectored(SYS_PWRITEV, fd, 8, []byte("x"), []byte("y")), contents("t"))
	show("readv")(vectored(SYS_PREADV, fd, 1, a, nil, b), a, b, vectored(SYS_READV, fd, 0, a, b), vectored(SYS_READV, fd, 0, a), vectored(SYS_PREADV, fd, -2, a))
	show("lseek")(call(SYS_LSEEK, fd, -3, 2), call(SYS_LSEEK, fd, 1, 1), call(SYS_LSEEK, fd, -99, 1), call(SYS_LSEEK, fd, 0, 9), call(SYS_LSEEK, fd, 0, 1))
	const rwfDataSync, rwfAppend = 2, 16
	withFlags := func(trap uintptr, offset, flags int) string {
		return outcome(Syscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&Iovec{Base: &a[0], Len: 2})), 1, uintptr(offset), 0, uintptr(flags)))
	}
	show("flags")(withFlags(sysPreadv2, -1, 0), withFlags(sysPwritev2, 0, rwfAppend|rwfDataSync), withFlags(sysPwritev2, 0, 1<<30), call(SYS_LSEEK, fd, 0, 1), contents("t"))
	copied := get(Dup(fd))
	show("dup")(call(SYS_LSEEK, copied, 2, 0), call(SYS_LSEEK, fd, 0, 1), call(SYS_FCNTL, copied, F_SETFL, O_APPEND), Close(copied))
	show("append")(second(Pwrite(fd, []byte("P"), 0)), call(SYS_LSEEK, fd, 0, 1), second(Write(fd, []byte("W"))), call(SYS_LSEEK, fd, 0, 1), contents("t"))
	show("truncate")(Ftruncate(fd, 3), Ftruncate(fd, -1), Truncate("t", 5), Truncate("d", 0), Ftruncate(get(Open("t", 0, 0)), 0), contents("t"))
	show("sync")(Fsync(fd), Fdatasync(fd), call(sysSyncfs, fd), SyncFileRange(fd, 0, 0, 2), SyncFileRange(fd, 0, 0, 7), SyncFileRange(fd, 0, 0, 8))
	show("fadvise")(call(SYS_FADVISE64, fd, 0, 0, 1), call(SYS_FADVISE64, fd, 0, 0, 77), call(SYS_READAHEAD, fd, 0, 10))
}

// longAppends has several writers append records of many buffers to one file, and counts the records that stay whole.
func longAppends() {
	const writers, records, parts, partSize = 4, 10, 20, 5000
	var running sync.WaitGroup
	for writer := range writers {
		fd := get(Open("appended", O_CREAT|O_WRONLY|O_APPEND, 0o644))
		running.Go(func() {
			for range records {
				vectored(SYS_WRITEV, fd, 0, slices.Repeat([][]byte{bytes.Repeat([]byte{byte(writer)}, partSize)}, parts)...)
			}
		})
	}
	running.Wait()
	whole := 0
	for record := range slices.Chunk(get(os.ReadFile("appended")), parts*partSize) {
		if bytes.Count(record, record[:1]) == parts*partSize {
			whole++
		}
	}
	show("whole records")(whole)
}

// stackBuffers uses buffers on stacks that have to grow during the call.
func stackBuffers() {
	var running sync.WaitGroup
	sums := make([]string, 8)
	for i := range sums {
		running.Add(1)
		go func() {
			defer running.Done()
			var out, in [100_000]byte
			for j := range out {
				out[j] = byte(i + j/7)
			}
			var stat Stat_t
			fd := create(fmt.Sprint("stack", i), O_RDWR)
			sums[i] = fmt.Sprint(get(Write(fd, out[:])), get(Write(fd, out[:9])), get(Pread(fd, in[:], 0)), in == out, Fstat(fd, &stat), stat.Size)
		}()
	}
	running.Wait()
	show("stack")(sums)
}

func space() {
	const keepSize, punchHole, seekData, seekHole, block = 1, 2, 3, 4, 1 << 16
	fd := create("s", O_RDWR)
	get(Pwrite(fd, bytes.Repeat([]byte("x"), 3*block), 0))
	show("punch")(Fallocate(fd, punchHole|keepSize, block, block), Fallocate(fd, punchHole, 0, 1), Fallocate(fd, 0, 0, 0), sha256.Sum256(get(os.ReadFile("s"))))
	show("holes")(call(SYS_LSEEK, fd, 0, seekHole), call(SYS_LSEEK, fd, block, seekData), call(SYS_LSEEK, fd, 3*block, seekData))
	show("fallocate")(Fallocate(fd, keepSize, 0, 9*block), describe(os.Stat("s")), Fallocate(fd, 0, 0, 5*block), describe(os.Stat("s")), Fallocate(get(Open("s", 0, 0)), 0, 0, 1))
}

func attributes() {
	fd, value := create("a", O_RDWR), make([]byte, 20)
	show("chmod")(Fchmod(fd, 0o6755), describe(os.Stat("a")), Fchown(fd, 7, -1), describe(os.Stat("a")), os.Lchown("l", -1, 9), describe(os.Lstat("l")))
	show("times")(os.Chtimes("a", time.Time{}, time.Unix(1e9, 123)), os.Chtimes("a", time.Unix(5, 0), time.Time{}), get(os.Stat("a")).ModTime().UnixNano())
	show("access")(Access("a", 7), Access("f", 1), Access("none", 0), callAt(SYS_FACCESSAT, atCWD, "a", 8, 0))
	show("setxattr")(Setxattr("a", "user.k", []byte("value"), 0), Setxattr("a", "user.k", nil, 1), Setxattr("a", "user.none", nil, 2), Setxattr("a", "", nil, 0))
	show("getxattr")(get(Getxattr("a", "user.k", nil)), second(Getxattr("a", "user.k", value[:2])), string(value[:get(Getxattr("a", "user.k", value))]))
	show("listxattr")(value[:get(Listxattr("a", value))], Removexattr("a", "user.k"), Removexattr("a", "user.k"), get(Listxattr("a", value)))
	var statx [32]uint64
	show("statx")(outcome(Syscall6(sysStatx, uintptr(get(Open("f", oPath, 0))), uintptr(unsafe.Pointer(cString(""))), atEmptyPath, 0x7ff, uintptr(unsafe.Pointer(&statx)), 0)), statx[5])
	var byName, byFile Statfs_t
	show("statfs")(Statfs("a", &byName), Fstatfs(fd, &byFile), byName.Blocks == byFile.Blocks, byName.Bavail > 0, byName.Namelen, Statfs("none", &byName))
	show("mknod")(Mkfifo("fifo", 0o640), describe(os.Stat("fifo")), Mknod("plain", 0o600, 0), describe(os.Stat("plain")), Mknod("dir", S_IFDIR, 0))
}

func directories() {
	must(os.Mkdir("many", 0o755))
	for i := 0; i < 300; i++ {
		must(os.Symlink("x", fmt.Sprintf("many/%0*d", 1+i%50, i)))
	}
	dir := get(os.Open("many"))
	fd := int(dir.Fd())
	show("getdents")(second(Getdents(fd, make([]byte, 8))), second(Getdents(create("f2", 0), make([]byte, 99))), len(get(dir.Readdirnames(-1))))
	show("rewind")(second(dir.Seek(0, 0)), len(get(dir.ReadDir(7))), len(get(dir.ReadDir(-1))), dir.Sync(), get(os.ReadDir("many"))[5])
	show("renameat2")(callAtBoth(sysRenameat2, atCWD, "f", fd, "0", 1), callAtBoth(sysRenameat2, atCWD, "f2", fd, "0", 2), describe(os.Lstat("f2")))
	show("boundary")(os.Rename("f", "../f"), os.Link("f", "../f"), os.Rename("../data", "../other"), Rmdir("../data"), Mkdir("../data", 0), Unlink("../data"))
	root := get(os.OpenRoot("."))
	show("root")(root.MkdirAll("r/s", 0o755), root.WriteFile("r/s/t", nil, 0o600), root.Symlink("../..", "r/up"), second(root.Open("r/up/x")), root.RemoveAll("r"))
	show("cwd")(os.Mkdir("c", 0o755), os.Chdir("c"), os.Rename("../c", "../d/moved"), get(Getwd()), os.Remove("../moved"), second(Getwd()), Mkdir("x", 0), describe(os.Stat(".")))
	must(os.Chdir(top + "/data"))
}

func locks() {
	a, b := create("lock", O_RDWR), create("lock", O_RDWR)
	show("flock")(Flock(a, LOCK_SH), Flock(b, LOCK_SH), Flock(b, LOCK_EX|LOCK_NB), Flock(a, LOCK_EX|LOCK_NB), Flock(b, LOCK_SH|LOCK_NB), Flock(a, 0))
	copied, waited := get(Dup(a)), make(chan error)
	show("flock after close")(Close(a), Flock(b, LOCK_SH|LOCK_NB))
	go func() { waited <- Flock(b, LOCK_EX) }()
	show("flock waits")(Close(copied), <-waited)

	a = create("lock", O_RDWR)
	lock := func(fd, command int, kind int16, start, length int64) string {
		l := Flock_t{Type: kind, Start: start, Len: length}
		err := FcntlFlock(uintptr(fd), command, &l)
		return fmt.Sprint(err, l.Type, l.Start, l.Len, int(l.Pid) == os.Getpid(), ";")
	}
	show("posix")(lock(a, F_SETLK, F_WRLCK, 0, 10), lock(b, F_SETLK, F_WRLCK, 10, 10), lock(b, F_GETLK, F_WRLCK, 0, 0), lock(b, ofdGetLock, F_RDLCK, 15, 1))
	show("split")(lock(a, F_SETLK, F_UNLCK, 5, 5), lock(b, ofdSetLock, F_WRLCK, 10, -5), lock(b, ofdSetLock, F_RDLCK, 4, 1), lock(a, ofdGetLock, F_RDLCK, 11, 0), lock(a, F_GETLK, F_RDLCK, 0, 0))
	show("bad")(lock(a, F_SETLK, 9, 0, 0), lock(a, F_SETLK, F_RDLCK, -1, 0), lock(a, F_SETLK, F_RDLCK, 1<<62, 1<<62+5), lock(get(Open("lock", 0, 0)), F_SETLK, F_WRLCK, 0, 0))
	show("posix after close")(Close(create("lock", 0)), lock(b, ofdSetLock, F_WRLCK, 0, 0), lock(a, F_SETLK, F_RDLCK, 99, 1), Close(b), lock(a, ofdSetLockWait, F_WRLCK, 0, 0))
}

func copies() {
	data := bytes.Repeat([]byte("0123456"), 300_000)
	must(os.WriteFile("big", data, 0o644))
	for _, names := range [][2]string{{"big", "big2"}, {"big2", "../big"}, {"../big", "big3"}} {
		show("io.Copy "+names[1])(get(io.Copy(get(os.Create(names[1])), get(os.Open(names[0])))), bytes.Equal(data, get(os.ReadFile(names[1]))))
	}
	in, out, from, to := get(Open("big", 0, 0)), create("part", O_WRONLY), int64(3), int64(2)
	show("copy_file_range")(outcome(Syscall6(sysCopyFileRange, uintptr(in), uintptr(unsafe.Pointer(&from)), uintptr(out), uintptr(unsafe.Pointer(&to)), 4, 0)), from, to, contents("part"))
	show("sendfile")(get(Sendfile(out, in, nil, 2)), call(SYS_LSEEK, in, 0, 1), contents("part"))

	listener := get(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		conn := get(listener.Accept())
		get(io.Copy(conn, get(os.Open("big"))))
		conn.Close()
	}()
	show("socket")(get(io.Copy(get(os.Create("big4")), get(net.Dial("tcp", listener.Addr().String())))), bytes.Equal(data, get(os.ReadFile("big4"))))
}
