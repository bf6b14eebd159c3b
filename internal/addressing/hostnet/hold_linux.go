package hostnet

import (
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Hold reserves a port on one of the interface's addresses, until the result is closed. Its
// socket is bound to the interface, so another process can still have that port on the loopback device.
func (f *Follower) Hold(udp bool, local netip.AddrPort) (io.Closer, error) {
	kind, family := unix.SOCK_STREAM, unix.AF_INET6
	var addr unix.Sockaddr = &unix.SockaddrInet6{Addr: local.Addr().As16(), Port: int(local.Port())}
	if udp {
		kind = unix.SOCK_DGRAM
	}
	if local.Addr().Is4() {
		family, addr = unix.AF_INET, &unix.SockaddrInet4{Addr: local.Addr().As4(), Port: int(local.Port())}
	}
	fd, err := socket(family, kind)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0) // nobody reads it
	_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1)   // the address may just have gone
	setReuse(fd, !udp)
	err = bindToDevice(fd, f.Name())
	if err == nil {
		err = unix.Bind(fd, addr)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("bind", err)
	}
	setReuse(fd, false)
	return os.NewFile(uintptr(fd), local.String()), nil
}

func bindToDevice(fd int, name string) error { return unix.BindToDevice(fd, name) }
