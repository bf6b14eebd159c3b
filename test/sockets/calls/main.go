//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	own4, second4, own6 = "198.18.0.2", "198.18.0.3", "[2001:2::2]"
	peer4, peer6        = "198.18.0.1", "[2001:2::1]"
	patience            = 5 * time.Minute
)

var scenarios = map[string]func(){
	"stream": stream, "options": options, "dial": dial, "reuse": reuse, "copy": copies, "timeout": userTimeout,
	"receive": receive, "send": send, "batches": batches, "loopback": loopback, "stack": stackBuffers, "allocations": allocations,
	"goroutines": goroutines, "busy": busyLoopback, "handed": handedOn,

	"refusals": refusals, "except": except, "interfaces": interfaces, "resolver": resolver, "multicast": multicast,
	"host": hostAddrs, "logger": dialingLogger, "lease": lease, "many": many, "local": localOnly, "exit": exit, "shared": sharedMemory,
}

func main() {
	log.SetFlags(log.Lshortfile)
	time.AfterFunc(patience, func() { panic("stuck") })
	scenarios[os.Args[1]]()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// show prints results. It leaves out the addresses of an error, since they may have an ephemeral port.
func show(what string, results ...any) {
	for i, result := range results {
		if err, ok := result.(error); ok {
			if op, ok := errors.AsType[*net.OpError](err); ok {
				results[i] = fmt.Sprint(op.Op, ": ", op.Err)
			}
		}
	}
	fmt.Println(append([]any{what + ":"}, results...)...)
}

func pair[A, B any](a A, b B) string { return fmt.Sprint(a, " ", b) }

func control(c syscall.Conn, f func(fd int)) {
	check(must(c.SyscallConn()).Control(func(fd uintptr) { f(int(fd)) }))
}

// whenReadable repeats a call while it fails with EAGAIN.
func whenReadable(c syscall.Conn, call func(fd int) error) {
	check(must(c.SyscallConn()).Read(func(fd uintptr) bool { return !errors.Is(call(int(fd)), unix.EAGAIN) }))
}

func setInt(c syscall.Conn, level, name, value int) {
	control(c, func(fd int) { check(unix.SetsockoptInt(fd, level, name, value)) })
}

// setting returns a Control function that sets an option.
func setting(level, name, value int) func(string, string, syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		check(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, name, value) }))
		return err
	}
}

func sockaddr(address string) (family int, _ unix.Sockaddr) {
	end := netip.MustParseAddrPort(address)
	if end.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: end.Addr().As4(), Port: int(end.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: end.Addr().As16(), Port: int(end.Port())}
}

func addrOf(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

// rawSocket binds a socket without package net.
func rawSocket(kind int, address string) *os.File {
	family, local := sockaddr(address)
	fd := must(unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0))
	check(unix.Bind(fd, local))
	return os.NewFile(uintptr(fd), address)
}

func peerUDP(address string) *net.UDPConn {
	file := rawSocket(unix.SOCK_DGRAM, address)
	defer file.Close()
	return must(net.FileConn(file)).(*net.UDPConn)
}

func peerListener(address string) net.Listener {
	file := rawSocket(unix.SOCK_STREAM, address)
	defer file.Close()
	check(unix.Listen(int(file.Fd()), 16))
	return must(net.FileListener(file))
}

func peerDial(from, to string) *net.TCPConn {
	file := rawSocket(unix.SOCK_STREAM, from)
	defer file.Close()
	_, remote := sockaddr(to)
	for err := error(unix.EINTR); !errors.Is(err, unix.EISCONN) && err != nil; {
		if err = unix.Connect(int(file.Fd()), remote); !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EISCONN) {
			check(err)
		}
	}
	return must(net.FileConn(file)).(*net.TCPConn)
}

// connect returns an accepted connection and its peer.
func connect() (c, peer *net.TCPConn) {
	ln := must(net.Listen("tcp", own4+":0"))
	defer ln.Close()
	peer = peerDial(peer4+":0", ln.Addr().String())
	return must(ln.Accept()).(*net.TCPConn), peer
}

func listenUDP(network, address string) *net.UDPConn {
	return must(net.ListenPacket(network, address)).(*net.UDPConn)
}

func sendTo(c *net.UDPConn, text, to string) {
	must(c.WriteToUDPAddrPort([]byte(text), netip.MustParseAddrPort(to)))
}

func readText(r io.Reader, n int) string {
	b := make([]byte, n)
	must(io.ReadFull(r, b))
	return string(b)
}
