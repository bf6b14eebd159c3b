package vhostuser

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/fetchcache"
)

const (
	// SPDK registers memory in whole pieces of 2 MiB.
	regionUnit = 2 << 20
	// regionAddress stands for both the guest's and the front end's address of
	// the memory. Any value works, so the true address is not revealed.
	regionAddress = 1 << 30
)

var errHungUp = errors.New("the back end hung up")

// A session is one connection to the back end, and all that is shared over it.
type session struct {
	conn *net.UnixConn
	requester
	disk disk

	memory    []byte
	channels  []*channel
	listeners sync.WaitGroup
	stopWatch func() bool

	// cause is why the session was ended, if we ended it.
	cause     error
	causeOnce sync.Once
}

// A channel is a session's side of one virtqueue.
type channel struct {
	*vring
	session *session
	kick    int // an eventfd
	call    *os.File
}

// connect starts a session that ends with ctx. It must be started within timeout.
func connect(ctx context.Context, path string, timeout time.Duration) (*session, error) {
	dialer := net.Dialer{Timeout: timeout}
	conn, err := dialer.DialContext(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w; start the target, and check the path of its socket", errors.Unwrap(err))
	}
	s := &session{conn: conn.(*net.UnixConn), requester: requester{peer: conn}}
	s.stopWatch = context.AfterFunc(ctx, func() { s.end(os.ErrClosed) })
	_ = conn.SetDeadline(time.Now().Add(timeout))
	s.disk, err = s.negotiate()
	if err != nil {
		s.close()
		return nil, explainHandshake(err)
	}
	return s, nil
}

func explainHandshake(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the back end does not answer: %w; check that it runs, and serves no other front end", os.ErrDeadlineExceeded)
	}
	return fmt.Errorf("vhost-user handshake: %w", err)
}

// start shares fresh memory, and starts the virtqueues.
func (s *session) start(virtqueues, slots int, hugePages bool) error {
	size := (virtqueues*vringLen(slots) + regionUnit - 1) &^ (regionUnit - 1)
	fd, err := s.mapMemory(size, hugePages)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	s.send(setFeatures, words(s.disk.features))
	s.sendWithFD(setMemTable, words(1, regionAddress, uint64(size), regionAddress, 0), fd)
	for i := range virtqueues {
		if err := s.startVirtqueue(i, slots); err != nil {
			return err
		}
	}
	// None of that is answered. A back end that refuses a request hangs up.
	if s.queryWord(getFeatures); s.err != nil {
		return explainHandshake(s.err)
	}
	return s.conn.SetDeadline(time.Time{})
}

// mapMemory seals the memory's size, since touching a page that was cut off would kill the process.
func (s *session) mapMemory(size int, hugePages bool) (fd int, err error) {
	flags, cure := unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING, "ask for fewer queues or less depth"
	if hugePages {
		flags, cure = flags|unix.MFD_HUGETLB|unix.MFD_HUGE_2MB, "reserve more huge pages of 2 MiB"
	}
	if fd, err = unix.MemfdCreate("duet-vhost-user", flags); err != nil {
		return -1, os.NewSyscallError("memfd_create", err)
	}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		s.memory, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("share %d MiB with the back end: %w; %s", size>>20, err, cure)
	}
	return fd, nil
}

func (s *session) startVirtqueue(i, slots int) error {
	kick, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	call, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		_ = unix.Close(kick)
		return os.NewSyscallError("eventfd", err)
	}
	at := i * vringLen(slots)
	address := uint64(regionAddress + at)
	ring := newVring(fetchcache.Wrap(s.memory[at:][:vringLen(slots)]), address, slots)
	s.channels = append(s.channels, &channel{vring: ring, session: s, kick: kick, call: os.NewFile(uintptr(call), "eventfd")})

	s.send(setVringNum, words(pair(i, ringSize)))
	s.send(setVringBase, words(pair(i, 0)))
	s.send(setVringAddr, words(pair(i, 0), address+descriptorsAt, address+usedAt, address+availableAt, 0))
	// SPDK starts the ring at the kick, and must have all else by then.
	s.sendWithFD(setVringCall, words(uint64(i)), call)
	s.sendWithFD(setVringKick, words(uint64(i)), kick)
	s.send(setVringEnable, words(pair(i, 1)))
	return nil
}

// sendWithFD sends a request that carries a descriptor.
func (s *session) sendWithFD(r request, payload []byte, fd int) {
	if s.err == nil {
		_, _, s.err = s.conn.WriteMsgUnix(encode(r, payload), unix.UnixRights(fd), nil)
	}
}

// watch blocks until the session has ended, and says why.
func (s *session) watch() error {
	// No request is open, so even a byte is a fault.
	if n, _ := s.conn.Read(make([]byte, 1)); n > 0 {
		s.end(fmt.Errorf("%w: it sent a message that nothing had asked for", errProtocol))
	}
	s.end(errHungUp)
	return s.cause
}

// end hangs up. Any goroutine may call it.
func (s *session) end(cause error) {
	s.causeOnce.Do(func() { s.cause = cause })
	_ = s.conn.Close()
}

// close frees the session. Nothing may use its channels any more.
func (s *session) close() {
	s.stopWatch()
	_ = s.conn.Close()
	for _, c := range s.channels {
		_ = unix.Close(c.kick)
		_ = c.call.Close()
	}
	s.listeners.Wait()
	if s.memory != nil {
		_ = unix.Munmap(s.memory)
	}
}

var one = words(1)

func (c *channel) publish() {
	if c.vring.publish() {
		_, _ = unix.Write(c.kick, one) // fails only if a kick is pending
	}
}

// listen calls interrupt after each of the back end's, until the session closes.
// The netpoller is told of every write to an eventfd, so there is no need to read it.
func (c *channel) listen(interrupt func()) {
	c.session.listeners.Go(func() {
		if raw, err := c.call.SyscallConn(); err == nil {
			_ = raw.Read(func(uintptr) bool { interrupt(); return false })
		}
	})
}
