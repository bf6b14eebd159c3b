package netd

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/orders"
)

// fixedSize has the seals that keep one process from shrinking memory that another has mapped, which would kill the
// other with SIGBUS.
const fixedSize = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

func newMemory(name string, size int) (int, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		_ = unix.Close(fd)
		return -1, os.NewSyscallError("ftruncate", err)
	}
	return fd, nil
}

func seal(fd, seals int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	return os.NewSyscallError("seal memory", err)
}

// newSharedReadOnly makes shared memory that only the keeper can write. It returns the keeper's mapping, and a
// descriptor for readers.
func newSharedReadOnly(name string, size int) (memory []byte, fd int, err error) {
	if fd, err = newMemory(name, size); err != nil {
		return nil, -1, err
	}
	memory, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err = os.NewSyscallError("mmap", err); err == nil {
		err = seal(fd, fixedSize|unix.F_SEAL_FUTURE_WRITE)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return memory, fd, err
}

// rings are the descriptors of a program's queues, control.DescriptorsPerQueue for each.
type rings struct {
	netd []int // These stay open, for one forwarder after another.
	app  []int
	// theirs are the descriptors that only the program needs. They are closed once they have been sent.
	theirs []int
}

func newRings(queues int) (r rings, err error) {
	for range queues {
		if err = r.addQueue(); err != nil {
			unixmsg.CloseAll(append(r.netd, r.theirs...))
			return rings{}, fmt.Errorf("%w; raise netd's limit on open files", err)
		}
	}
	return r, nil
}

// drained reports whether the forwarder has sent all that the program had flushed. The indices
// are only compared, so a program that forges them gains no more than a bounded wait.
func (r *rings) drained() bool {
	for queue := range slices.Chunk(r.netd, control.DescriptorsPerQueue) {
		var head, tail [4]byte
		_, _ = unix.Pread(queue[0], head[:], ringmem.Head)
		_, _ = unix.Pread(queue[0], tail[:], ringmem.Tail)
		if head != tail {
			return false
		}
	}
	return true
}

// addQueue makes a pair of rings, with doorbells that the program cannot use to block netd. The program can change the
// flags of an eventfd that both hold, so netd only ever polls that. To wake the program, netd writes to a socket of
// its own, which can receive nothing.
func (r *rings) addQueue() error {
	memory, err := newMemory("duet-rings", ringmem.Size(orders.RingBytes))
	if err != nil {
		return err
	}
	r.netd = append(r.netd, memory)
	if err := seal(memory, fixedSize); err != nil {
		return err
	}
	kick, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	r.netd = append(r.netd, kick)
	doorbell, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	r.netd, r.theirs, r.app = append(r.netd, doorbell[0]), append(r.theirs, doorbell[1]), append(r.app, memory, kick, doorbell[1])
	return os.NewSyscallError("shutdown", unix.Shutdown(doorbell[0], unix.SHUT_RD))
}
