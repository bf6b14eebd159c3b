package vif

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/ring/ringlink"
	"github.com/duet/duet/vif/internal/control"
)

// drainTimeout bounds how long Close waits for netd to take the last frames.
const drainTimeout = 250 * time.Millisecond

type link struct {
	session *session
	queues  []*queue
	loops   int // It is the number of the forwarder's loops.
	closing sync.Once

	canSubscribe bool // netd can deliver broadcast and multicast.
	answersJoins bool
	subscribing  sync.Mutex // It guards the fields below.
	subscribed   control.Subscription
	joined       []netip.Addr // These are the subscribed groups that netd has found room for.
	joinID       uint64
}

// linkFromWelcome makes a link from a keeper's first message, with at least the given number of queues. It closes the
// descriptors, except for those of a dead program's connection memory, which it returns.
func linkFromWelcome(s *session, reply control.Reply, descriptors []int, queues int) (l *link, inherited []int, err error) {
	welcome := reply.Welcome
	if welcome == nil || reply.Network == nil || welcome.Inherited < 0 ||
		len(descriptors) != max(queues, welcome.Loops)*control.DescriptorsPerQueue+welcome.Inherited {
		unixmsg.CloseAll(descriptors)
		return nil, nil, errors.New("its answer is malformed; run a netd of the same release")
	}
	rings := len(descriptors) - welcome.Inherited
	if l, err = newLink(s, welcome, descriptors[:rings]); err != nil {
		unixmsg.CloseAll(descriptors)
		return nil, nil, err
	}
	unixmsg.CloseAll(descriptors[:rings])
	return l, descriptors[rings:], nil
}

// newLink leaves it to the caller to close the descriptors.
func newLink(s *session, welcome *control.Welcome, descriptors []int) (*link, error) {
	l := &link{session: s, loops: welcome.Loops, canSubscribe: welcome.Subscribes, answersJoins: welcome.AnswersJoins}
	for ; len(descriptors) > 0; descriptors = descriptors[control.DescriptorsPerQueue:] {
		q := &queue{session: s, doorbell: doorbell{kick: -1}}
		l.queues = append(l.queues, q)
		if err := q.open(descriptors[0], descriptors[1], descriptors[2]); err != nil {
			l.release()
			return nil, err
		}
	}
	go func() {
		<-s.done
		for _, q := range l.queues {
			_ = q.doorbell.socket.SetReadDeadline(time.Unix(1, 0))
		}
	}()
	return l, nil
}

func (l *link) Info() nic.Info {
	state, _ := l.State()
	return state.Info
}

// State implements [driver.StateReporter]. Only the count of reconnects changes, because netd ends the session for any other change.
func (l *link) State() (driver.State, <-chan struct{}) { return l.session.link.State() }

func (l *link) Queues() []nic.Queue {
	queues := make([]nic.Queue, len(l.queues))
	for i, q := range l.queues {
		queues[i] = q
	}
	return queues
}

// QueueOf implements [driver.Steerer].
func (l *link) QueueOf(local, remote netip.AddrPort) (queue int, known bool) {
	return l.session.steering.Load().QueueOf(local, remote, l.loops, len(l.queues))
}

func (l *link) Close() error {
	l.closing.Do(func() {
		l.drain()
		l.session.close()
		l.release()
	})
	return nil
}

func (l *link) drain() {
	for _, q := range l.queues {
		q.Drain(drainTimeout / time.Duration(len(l.queues)))
	}
}

func (l *link) release() {
	for _, q := range l.queues {
		_ = q.doorbell.Close()
		if q.memory != nil {
			_ = unix.Munmap(q.memory)
		}
	}
}

// A queue is a pair of rings. It reports an error once the keeper has gone.
type queue struct {
	*ringlink.Queue
	session  *session
	memory   []byte
	doorbell doorbell
}

func (q *queue) open(memory, kick, socket int) (err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(memory, &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	q.memory, err = unix.Mmap(memory, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	q.doorbell.kick, err = unix.FcntlInt(uintptr(kick), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	if socket, err = unix.FcntlInt(uintptr(socket), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return os.NewSyscallError("dup", err)
	}
	q.doorbell.socket = os.NewFile(uintptr(socket), "netd")
	q.Queue, err = ringlink.NewQueue(q.memory, ringlink.Left, &q.doorbell)
	return err
}

func (q *queue) Receive(batch []nic.Frame) (int, error) {
	n, err := q.Queue.Receive(batch)
	if n == 0 && q.session.ended.Load() {
		return 0, errKeeperGone
	}
	return n, err
}

// Drain waits until netd has taken a turn, and with it every frame that was flushed.
func (q *queue) Drain(limit time.Duration) {
	q.Stage(0, nic.Offload{}) // netd skips an empty frame, but must take a turn to do so.
	_, _ = q.Flush()
	// Go's timers would round this up to a millisecond.
	nap := unix.NsecToTimeval(int64(20 * time.Microsecond))
	for deadline := time.Now().Add(limit); !q.Drained() && !q.session.ended.Load() && time.Now().Before(deadline); {
		_, _ = unix.Select(0, nil, nil, nil, new(nap))
	}
}

func (q *queue) Arm() bool { return !q.session.ended.Load() && q.Queue.Arm() }

// A doorbell has the two descriptors with which the program and netd wake each other. netd never reads the eventfd
// kick, and the program cannot write to the socket, so a program can use neither to block netd.
type doorbell struct {
	kick   int
	socket *os.File
	buffer [64]byte
}

var one = [8]byte{1}

func (b *doorbell) Ring() { _, _ = syscall.Write(b.kick, one[:]) }

func (b *doorbell) Wait() error {
	if _, err := b.socket.Read(b.buffer[:]); err != nil && b.socket.SetWriteDeadline(time.Time{}) != nil {
		return net.ErrClosed
	}
	return nil
}

func (b *doorbell) Close() error {
	if b.kick >= 0 {
		_ = unix.Close(b.kick)
	}
	return b.socket.Close()
}
