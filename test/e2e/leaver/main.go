//go:build linux

// Leaver is the program whose finisher the tests look at. It writes 30,000 bytes to
// each connection on port 7200, logs that it has, and leaves the connection open.
//
// On SIGUSR1 it calls libos.Shutdown and carries on. On SIGUSR2 it forks a child that
// keeps all its descriptors for ten seconds. On SIGHUP it executes itself again.
package main

import (
	"context"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"syscall"
	"unsafe"

	"github.com/duet/duet/libos"
)

func main() {
	if marks := os.Getenv("LEAVER_MARKS"); marks != "" {
		_, err := os.MkdirTemp(marks, "main")
		check(err)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGHUP)
	ln, err := libos.Listen("tcp", ":7200")
	check(err)
	log.Print("ready address=", ln.Addr())
	go serve(ln)
	for s := range signals {
		switch s {
		case syscall.SIGUSR1:
			check(libos.Shutdown(context.Background()))
			log.Print("shut down")
		case syscall.SIGUSR2:
			log.Print("forked ", fork())
		case syscall.SIGHUP:
			check(syscall.Exec(os.Args[0], os.Args, os.Environ()))
		}
	}
}

func serve(ln net.Listener) {
	for {
		c, err := ln.Accept()
		if err != nil {
			return
		}
		_, err = io.CopyN(c, rand.NewChaCha8([32]byte{1}), 30_000)
		check(err)
		log.Print("written to ", c.RemoteAddr(), ".")
	}
}

// fork does what a C library might. The child has no runtime, so it makes only raw calls.
//
//go:norace
func fork() uintptr {
	pause := syscall.Timespec{Sec: 10}
	pid, _, _ := syscall.RawSyscall(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0)
	if pid == 0 {
		_, _, _ = syscall.RawSyscall(syscall.SYS_CLOSE, 1, 0, 0)
		_, _, _ = syscall.RawSyscall(syscall.SYS_CLOSE, 2, 0, 0)
		_, _, _ = syscall.RawSyscall(syscall.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), 0, 0)
		_, _, _ = syscall.RawSyscall(syscall.SYS_EXIT, 0, 0, 0)
	}
	return pid
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
