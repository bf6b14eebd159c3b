package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// limits makes the calls in which a volume differs from Linux.
func limits() {
	data := top + "/data"
	must(os.WriteFile(data+"/script", []byte("#!/bin/sh\n"), 0o755))
	file := get(os.Open(data + "/script"))
	for i := 0; i < 2; i++ {
		show("mmap")(second(syscall.Mmap(int(file.Fd()), 0, 4096, syscall.PROT_READ, syscall.MAP_SHARED)))
	}
	const oTmpfile = 0x400000 | syscall.O_DIRECTORY
	must(os.Mkdir(data+"/dir", 0o755))
	show("tmpfile")(second(syscall.Open(data, oTmpfile|syscall.O_RDWR, 0o600)), second(syscall.Open(data+"/dir", oTmpfile|syscall.O_RDWR, 0o600)))
	show("socket")(second(net.Listen("unix", data+"/socket")))
	show("above")(os.Rename(top, top+"2"), os.Mkdir(top+"3", 0o755), syscall.Rename(top+"3", top))
	show("other volume")(os.Link(data+"/script", top+"/other/x"), os.WriteFile(data+"/../other/x", nil, 0o644), len(get(os.ReadDir(top+"/other"))))
	show("inotify")(second(syscall.InotifyAddWatch(get(syscall.InotifyInit()), data, syscall.IN_CREATE)))

	inDir, withFile := exec.Command("true"), exec.Command("true")
	inDir.Dir, withFile.Stdin = data, file
	for _, cmd := range []*exec.Cmd{exec.Command(data + "/script"), inDir, withFile} {
		err := cmd.Run()
		fmt.Println(errors.Is(err, errors.ErrUnsupported), err)
	}
	show("child")(exec.Command("touch", data+"/child").Run())
	must(os.Chdir(data))
	show("relative child")(exec.Command("touch", "child").Run())

	// Whatever a handler moved to the heap might hold a pointer to the stack.
	fd := int(file.Fd())
	show("allocations")(testing.AllocsPerRun(100_000, func() {
		var stat syscall.Stat_t
		must(syscall.Fstat(fd, &stat))
		get(syscall.Seek(fd, 0, 0))
	}))
}

// relative counts its runs in the working directory.
func relative() {
	old, err := os.ReadFile("runs")
	if err == nil || errors.Is(err, os.ErrNotExist) {
		err = os.WriteFile("runs", append(old, 'x'), 0o644)
	}
	show("runs")(len(old), err, get(syscall.Getwd()))
}

// parent syncs the folder above the volume, as a database does after it has made its own.
func parent() {
	show("parent")(os.MkdirAll(top+"/data/db", 0o755), second(filepath.EvalSymlinks(top+"/data/db")), get(os.Open(top)).Sync(), os.Remove(top))
}
