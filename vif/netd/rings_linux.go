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

// fixedSize keeps a holder from shrinking memory under another's mapping, which would be a SIGBUS.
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

// newPublished returns the one writable mapping that there will be, and a descriptor for readers.
func newPublished(name string, size int) (memory []byte, fd int, err error) {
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

// rings are the descriptors of an application's queues, control.DescriptorsPerQueue for each.
type rings struct {
	netd []int // kept open, for one forwarder after another
	app  []int
	// theirs are in app and not in netd, and are closed once they are sent.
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

// drained reports whether the forwarder has sent all that the application had flushed. The indices
// are only compared, so an application that forges them gains no more than a bounded wait.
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

// addQueue makes bells that the application cannot turn against netd. It can
// change the flags of an eventfd that both hold, so netd only ever polls that
// one. netd writes to a socket of its own, into which nothing can be sent.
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
	bell, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	r.netd, r.theirs, r.app = append(r.netd, bell[0]), append(r.theirs, bell[1]), append(r.app, memory, kick, bell[1])
	return os.NewSyscallError("shutdown", unix.Shutdown(bell[0], unix.SHUT_RD))
}
