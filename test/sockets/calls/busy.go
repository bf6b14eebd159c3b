//go:build linux && (amd64 || arm64)

package main

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A busyPair is a loopback connection that has made enough calls for Duet to move it to shared memory.
type busyPair struct{ a, b *net.TCPConn }

func newBusyPair(address string) busyPair { return dialBusyPair(address, net.Dialer{}) }

func dialBusyPair(address string, dialer net.Dialer) busyPair {
	ln := must(net.Listen("tcp", address))
	defer ln.Close()
	a := must(dialer.Dial("tcp", "127.0.0.1:81")).(*net.TCPConn)
	p := busyPair{a, must(ln.Accept()).(*net.TCPConn)}
	p.keepBusy(3000)
	return p
}

func (p busyPair) keepBusy(trips int) {
	var message [8]byte
	for range trips {
		must(p.a.Write(message[:]))
		must(io.ReadFull(p.b, message[:]))
		must(p.b.Write(message[:]))
		must(io.ReadFull(p.a, message[:]))
	}
}

func readExactly(r io.Reader, n int) string {
	text := make([]byte, n)
	must(io.ReadFull(r, text))
	return string(text)
}

// busyLoopback makes each kind of call on a busy connection.
func busyLoopback() {
	p := newBusyPair(":81")
	buffer := make([]byte, 16)
	must(p.a.Write([]byte("peek")))
	whenReadable(p.b, func(fd int) error {
		n, _, err := unix.Recvfrom(fd, buffer, unix.MSG_PEEK)
		buffer = buffer[:max(n, 0):16]
		if err != nil {
			buffer = buffer[:16]
		}
		return err
	})
	show("peek", string(buffer), readExactly(p.b, 4))

	p.keepBusy(200)
	must((&net.Buffers{[]byte("one "), nil, []byte("two")}).WriteTo(p.a))
	show("writev", readExactly(p.b, 7))

	p.keepBusy(200)
	file := must(os.Open(os.Args[0]))
	head := readExactly(file, 10_000)
	must(file.Seek(0, io.SeekStart))
	must(p.a.Write([]byte("<")))
	must(io.CopyN(p.a, file, 10_000))
	must(p.a.Write([]byte(">")))
	show("sendfile", readExactly(p.b, 10_002) == "<"+head+">")

	p.keepBusy(200)
	go func() { check(p.b.SetReadDeadline(time.Now())) }()
	_, err := p.b.Read(buffer)
	show("deadline", err)
	check(p.b.SetReadDeadline(time.Time{}))

	q := newBusyPair("127.0.0.1:81")
	p.keepBusy(200)
	large := bytes.Repeat([]byte(head), 300)
	go func() {
		must(p.a.Write(large))
		check(p.a.CloseWrite())
	}()
	go func() {
		must(io.Copy(q.a, p.b))
		check(q.a.Close())
	}()
	show("splice", bytes.Equal(large, must(io.ReadAll(q.b))))

	p = newBusyPair("127.0.0.1:81")
	must(p.a.Write([]byte("poll")))
	control(p.b, func(fd int) {
		set := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		for set[0].Revents == 0 {
			_, _ = unix.Poll(set, -1) // it may be interrupted
		}
		show("poll", set[0].Revents, must(unix.IoctlGetInt(fd, unix.SIOCINQ)), must(unix.Readv(fd, [][]byte{nil, buffer})), string(buffer))
	})

	p = newBusyPair("127.0.0.1:81")
	must(p.a.Write([]byte("select")))
	control(p.b, func(fd int) {
		var set unix.FdSet
		for ready := 0; ready <= 0; ready, _ = unix.Select(fd+1, &set, nil, nil, nil) { // it may be interrupted
			set.Set(fd)
		}
		show("select", set.IsSet(fd), must(unix.Read(fd, buffer)), string(buffer))
	})

	p = newBusyPair("127.0.0.1:81")
	must(p.a.Write([]byte("unread")))
	readExactly(p.b, 1)
	check(p.b.Close())
	_, err = p.a.Read(buffer)
	show("closing with unread bytes", err)
}

// unreadInKernel sets the upper half of the descriptor, which hides it from the hooks.
func unreadInKernel(fd int) int { return must(unix.IoctlGetInt(fd+1<<32, unix.SIOCINQ)) }

// sharedMemory shows that bytes leave the kernel, and that File cannot lose them.
func sharedMemory() {
	for {
		p := newBusyPair("127.0.0.1:81")
		must(p.a.Write([]byte("abc")))
		var inKernel int
		control(p.b, func(fd int) { inKernel = unreadInKernel(fd) })
		_, err := p.b.File()
		if err == nil { // a loaded machine has kept the connection in the kernel
			check(errors.Join(p.a.Close(), p.b.Close()))
			continue
		}
		show("bytes that the kernel does not have", inKernel == 0)
		show("File while they are unread", errors.Is(err, unix.EBUSY), strings.Contains(err.Error(), "DUET_EXCEPT"))
		first := readExactly(p.b, 3)
		file := must(p.b.File())
		must(p.a.Write([]byte("def")))
		show("and afterwards", first, readExactly(file, 3))
		return
	}
}

// kernelHasAll reports whether the next bytes for a are in the kernel, where another process or a ring would look for them.
func (p busyPair) kernelHasAll() (has bool) {
	p.keepBusy(3000)
	must(p.b.Write([]byte("abc")))
	control(p.a, func(fd int) {
		for tries := 0; !has && tries < 1000; tries++ {
			has = unreadInKernel(fd) == 3
			time.Sleep(time.Millisecond)
		}
	})
	return has
}

// handedOn gives busy connections to readers that no hook can see.
func handedOn() {
	poller := must(unix.EpollCreate1(0))
	p := dialBusyPair("127.0.0.1:81", net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { check(unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{})) })
	}})
	show("epoll in Control", p.kernelHasAll())

	p = newBusyPair("127.0.0.1:81")
	messenger := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0))
	control(p.a, func(fd int) { check(unix.Sendmsg(messenger[0], nil, unix.UnixRights(poller, fd), nil, 0)) })
	show("SCM_RIGHTS", p.kernelHasAll())

	p = newBusyPair("127.0.0.1:81")
	control(p.a, func(fd int) {
		child := must(syscall.ForkExec("/bin/true", nil, &syscall.ProcAttr{Files: []uintptr{uintptr(fd)}}))
		must(unix.Wait4(child, nil, 0, nil))
	})
	show("a child", p.kernelHasAll())

	p = newBusyPair("127.0.0.1:81")
	_, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 0, 0, 0)
	show("io_uring", errno != 0, p.kernelHasAll(), newBusyPair("127.0.0.1:81").kernelHasAll())
}
