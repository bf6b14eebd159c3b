// Files makes calls on files and prints their results. It runs in a folder in which "data" is
// a volume or a mount of the kernel's, so that a test can compare the two.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"syscall"
	"unsafe"
)

var top = os.Args[2]

func main() {
	if os.Getenv("BIND") != "" {
		must(syscall.Mount(top+"/data", top+"/data", "", syscall.MS_BIND, ""))
	}
	map[string]func(){"calls": calls, "paths": paths, "limits": limits, "relative": relative, "parent": parent}[os.Args[1]]()
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

// show prints the results of a call, and only the number of an error.
func show(name string) func(...any) {
	return func(results ...any) {
		for i, result := range results {
			var errno syscall.Errno
			if err, ok := result.(error); ok && errors.As(err, &errno) {
				results[i] = errno
			}
		}
		fmt.Println(name+":", results)
	}
}

func outcome(r, _ uintptr, errno syscall.Errno) string {
	if errno != 0 {
		return errno.Error()
	}
	return fmt.Sprint(r)
}

func call(trap uintptr, fd int, args ...int) string {
	a := append(args, 0, 0, 0)
	return outcome(syscall.Syscall6(trap, uintptr(fd), uintptr(a[0]), uintptr(a[1]), uintptr(a[2]), 0, 0))
}

func callAt(trap uintptr, dir int, name string, third, fourth int) string {
	return outcome(syscall.Syscall6(trap, uintptr(dir), uintptr(unsafe.Pointer(cString(name))), uintptr(third), uintptr(fourth), 0, 0))
}

func callAtBoth(trap uintptr, dir int, name string, otherDir int, other string, flags int) string {
	return outcome(syscall.Syscall6(trap, uintptr(dir), uintptr(unsafe.Pointer(cString(name))),
		uintptr(otherDir), uintptr(unsafe.Pointer(cString(other))), uintptr(flags), 0))
}

func cString(s string) *byte { return get(syscall.BytePtrFromString(s)) }

// describe leaves out what depends on the kind of file system.
func describe(info os.FileInfo, err error) any {
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return info.Mode()
	}
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(info.Mode(), info.Size(), stat.Nlink, stat.Uid, stat.Gid)
}
