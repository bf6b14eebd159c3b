package shm

import (
	"syscall"

	"github.com/duet/duet/libos/internal/shm/pairing"
	"github.com/duet/duet/libos/internal/shm/ring"
)

// A KernelSocket is the [Carrier] that a descriptor of a non-blocking TCP socket is. It must stay open until the stream is closed.
type KernelSocket int

func interrupted(err error) bool { return err == syscall.EINTR } //nolint:errorlint // never wrapped

// Read implements [Carrier].
func (k KernelSocket) Read(p []byte, peek bool) (n int, err error) {
	for err = syscall.EINTR; interrupted(err); {
		if peek {
			n, _, err = syscall.Recvfrom(int(k), p, syscall.MSG_PEEK)
		} else {
			n, err = syscall.Read(int(k), p)
		}
	}
	return max(n, 0), err
}

// Write implements [Carrier].
func (k KernelSocket) Write(p []byte) (n int, err error) {
	for err = syscall.EINTR; interrupted(err); {
		n, err = syscall.Write(int(k), p)
	}
	return max(n, 0), err
}

// ResetOnClose implements [Carrier].
func (k KernelSocket) ResetOnClose() {
	_ = syscall.SetsockoptLinger(int(k), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1}) // it cannot fail on a socket
}

// StartPairing implements [Carrier].
func (k KernelSocket) StartPairing() (Pairing, error) {
	end, err := pairing.Prepare(int(k), ring.MemorySize)
	if err != nil {
		return Pairing{}, err
	}
	return Pairing{Local: end.Local, Remote: end.Remote, Finish: end.Meet}, nil
}
