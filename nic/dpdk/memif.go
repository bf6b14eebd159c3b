//go:build dpdk && linux && cgo

package dpdk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

const memifHandshakeLimit = 2 * time.Second

// A memifEnd is one side of one connection on a control socket.
type memifEnd struct {
	id     int
	server bool
}

// A memifSocket is a control socket, which DPDK shares among the ports that name it.
type memifSocket struct {
	ends      map[memifEnd]bool
	listening bool
}

// memifSockets is keyed by address and guarded by control.
var memifSockets = map[string]*memifSocket{}

// prepareMemif rules out what would make the driver's probe fail halfway,
// after which DPDK never gives the port or its name back.
func prepareMemif(d *device, o driver.Options, p *profile) error {
	if err := d.checkKeys("role", "id", "socket", "socket-abstract", "secret", "mac", "bsize", "rsize"); err != nil {
		return err
	}
	role := cmp.Or(d.arg("role"), "client")
	if role != "client" && role != "server" {
		return fmt.Errorf("role=%s is unknown; give role=server or role=client", role)
	}
	id, err := d.takeNumber("id", 0, 0, 1<<31-1)
	if err != nil {
		return err
	}
	d.args = append(d.args, "id="+strconv.Itoa(id))
	address := cmp.Or(d.arg("socket"), "/run/memif.sock")
	if d.arg("socket-abstract") != "no" {
		address = "@" + address
	}
	end := memifEnd{id, role == "server"}
	p.release, err = claimMemifEnd(address, end)
	if err != nil {
		return err
	}

	// The driver does not say how many rings the two ends agreed on, and a
	// queue beyond that number would corrupt the first.
	p.queues, p.wake = 1, wakeByTimer
	if d.arg("mac") == "" {
		p.mac = d.mac(o) // the port's is random
	}
	// The driver states the Ethernet MTU, but carries whatever fits its buffers.
	p.mtu, d.mtu = d.mtu, 0
	if p.mtu+frameOverhead > minRoom && d.arg("bsize") == "" {
		d.args = append(d.args, "bsize="+strconv.Itoa(roomFor(p.mtu)))
	}
	// That thread frees the same state when the peer hangs up.
	p.closeOnInterruptThread = true
	if !end.server {
		p.started = awaitMemifHandshake
		p.gone = func(port *port) bool { return !port.hasCarrier() } // a client never dials again
	}
	return nil
}

func claimMemifEnd(address string, end memifEnd) (release func(), err error) {
	socket := memifSockets[address]
	switch {
	case socket == nil:
		socket = &memifSocket{ends: map[memifEnd]bool{}, listening: end.server}
		if end.server {
			if err := checkCanListen(address); err != nil {
				return nil, fmt.Errorf("listen on %s: %w; stop its owner, or give another socket=", address, err)
			}
		}
	case socket.ends[end] || end.server && !socket.listening:
		return nil, fmt.Errorf("id %d on %s: %w; give another id= or socket=", end.id, address, unix.EADDRINUSE)
	}
	socket.ends[end] = true
	memifSockets[address] = socket
	return func() {
		delete(socket.ends, end)
		if len(socket.ends) == 0 {
			delete(memifSockets, address)
			if socket.listening {
				retireListener(address)
			}
		}
	}, nil
}

func checkCanListen(address string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: address}); err != nil || address[0] == '@' {
		return err
	}
	return os.Remove(address)
}

// retireListener closes the listening socket that the driver forgets, which
// holds the address and leads a client to freed memory. Its number stays
// taken, because DPDK's interrupt thread still refers to it.
func retireListener(address string) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		bound, _ := unix.Getsockname(fd)
		if addr, ok := bound.(*unix.SockaddrUnix); !ok || addr.Name != address {
			continue
		}
		if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 0 {
			continue
		}
		if filler, err := unix.Eventfd(0, unix.EFD_CLOEXEC); err == nil {
			_ = unix.Dup3(filler, fd, unix.O_CLOEXEC)
			_ = unix.Close(filler)
		}
	}
}

func awaitMemifHandshake(port *port) error {
	for start := time.Now(); !port.hasCarrier(); time.Sleep(time.Millisecond) {
		if time.Since(start) > memifHandshakeLimit {
			return errors.New("the memif server did not accept the connection; give its id= and secret=, and see that it has no other client")
		}
	}
	return nil
}
