package conformance

import (
	"errors"
	"io"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
)

// kernelSockets are set up as package net's are, and with CUBIC.
type kernelSockets struct {
	ns                  *testnet.Namespace
	family              family
	index               int // of the device
	listener, conn, udp int
	former              []int // connections that a later one has replaced
}

func (k *kernelSockets) socket(kind int) (fd int) {
	check(k.ns.Do(func() (err error) {
		fd, err = unix.Socket(pick(k.family, unix.AF_INET, unix.AF_INET6), kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	}))
	if kind == unix.SOCK_STREAM {
		check(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
		check(unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "cubic"))
	} else {
		check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BROADCAST, 1))
	}
	return fd
}

func (k *kernelSockets) sockaddr(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port()), ZoneId: uint32(k.index)}
}

func (k *kernelSockets) listen(local netip.AddrPort) error {
	k.listener = k.socket(unix.SOCK_STREAM)
	return errors.Join(unix.Bind(k.listener, k.sockaddr(local)), unix.Listen(k.listener, k.backlog()))
}

func (k *kernelSockets) backlog() int { return 8 }

func release(fd *int) error {
	err := unix.Close(*fd)
	*fd = -1
	return err
}

func (k *kernelSockets) unlisten() error { return release(&k.listener) }
func (k *kernelSockets) close() error    { return release(&k.conn) }
func (k *kernelSockets) shutdown() error { return unix.Shutdown(k.conn, unix.SHUT_WR) }

func (k *kernelSockets) abort() error {
	return errors.Join(unix.SetsockoptLinger(k.conn, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), k.close())
}

func (k *kernelSockets) accept() error {
	fd, _, err := unix.Accept4(k.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if err == nil {
		k.former, k.conn = append(k.former, k.conn), fd
	}
	return err
}

func (k *kernelSockets) dial(remote netip.AddrPort) error {
	k.former, k.conn = append(k.former, k.conn), k.socket(unix.SOCK_STREAM)
	if err := unix.Connect(k.conn, k.sockaddr(remote)); !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	return nil
}

func (k *kernelSockets) read(p []byte) (int, error) {
	n, err := unix.Read(k.conn, p)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (k *kernelSockets) write(p []byte) (int, error) {
	return unix.SendmsgN(k.conn, p, nil, nil, unix.MSG_NOSIGNAL)
}

func (k *kernelSockets) option(name, value int) error {
	return unix.SetsockoptInt(k.conn, unix.IPPROTO_TCP, name, value)
}

func (k *kernelSockets) nagle() error { return k.option(unix.TCP_NODELAY, 0) }

func (k *kernelSockets) keepAlive(period time.Duration, count int) error {
	seconds := int(period.Seconds())
	return errors.Join(k.option(unix.TCP_KEEPIDLE, seconds), k.option(unix.TCP_KEEPINTVL, seconds), k.option(unix.TCP_KEEPCNT, max(count, 1)),
		unix.SetsockoptInt(k.conn, unix.SOL_SOCKET, unix.SO_KEEPALIVE, min(count, 1)))
}

func (k *kernelSockets) state() string {
	return map[uint8]string{
		unix.BPF_TCP_ESTABLISHED: "ESTABLISHED", unix.BPF_TCP_SYN_SENT: "SYN-SENT", unix.BPF_TCP_SYN_RECV: "SYN-RECEIVED",
		unix.BPF_TCP_FIN_WAIT1: "FIN-WAIT-1", unix.BPF_TCP_FIN_WAIT2: "FIN-WAIT-2", unix.BPF_TCP_CLOSE: "CLOSED",
		unix.BPF_TCP_CLOSE_WAIT: "CLOSE-WAIT", unix.BPF_TCP_LAST_ACK: "LAST-ACK", unix.BPF_TCP_CLOSING: "CLOSING",
	}[must(unix.GetsockoptTCPInfo(k.conn, unix.IPPROTO_TCP, unix.TCP_INFO)).State]
}

// pendingError leaves out soft errors, which SO_ERROR also gives while the connection lives.
func (k *kernelSockets) pendingError() error {
	if errno := must(unix.GetsockoptInt(k.conn, unix.SOL_SOCKET, unix.SO_ERROR)); errno != 0 && k.state() == "CLOSED" {
		return unix.Errno(errno)
	}
	return nil
}

func (k *kernelSockets) bind(local, remote netip.AddrPort) error {
	k.udp = k.socket(unix.SOCK_DGRAM)
	if err := unix.Bind(k.udp, k.sockaddr(local)); err != nil || !remote.IsValid() {
		return err
	}
	return unix.Connect(k.udp, k.sockaddr(remote))
}

func (k *kernelSockets) send(p []byte, to netip.AddrPort) error {
	return unix.Sendto(k.udp, p, 0, k.sockaddr(to))
}

func (k *kernelSockets) receive(p []byte) (int, error) {
	n, _, err := unix.Recvfrom(k.udp, p, 0)
	return n, err
}

func (k *kernelSockets) membership(group netip.Addr, join bool) error {
	option := pick(k.family, unix.IP_DROP_MEMBERSHIP, unix.IPV6_LEAVE_GROUP)
	if join {
		option = pick(k.family, unix.IP_ADD_MEMBERSHIP, unix.IPV6_JOIN_GROUP)
	}
	if group.Is4() {
		return unix.SetsockoptIPMreqn(k.udp, unix.IPPROTO_IP, option, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(k.index)})
	}
	return unix.SetsockoptIPv6Mreq(k.udp, unix.IPPROTO_IPV6, option, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(k.index)})
}
