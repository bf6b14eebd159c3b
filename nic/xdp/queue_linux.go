package xdp

import (
	"cmp"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/sleeper"
)

var errRemoved = fmt.Errorf("xdp: the interface is gone: %w", unix.ENODEV)

// A queue runs one mapped socket.
type queue struct {
	socket   socket
	frames   []byte // the chunks, then the [inFlightTable]
	zeroCopy bool
	readable int              // the socket, or an epoll set of it and the ring buffers
	ownsSet  bool             // readable is such a set
	sleeper  *sleeper.Sleeper // nil in a holder
	polled   atomic.Bool      // the user may sleep without calling Arm
	receiver
	transmitter
}

// mapQueue maps a socket's memory, with extra flags for mmap, and changes
// nothing in it. On success the queue owns the socket.
func mapQueue(s socket, longestFrame int, checksum nic.ChecksumState, flags int) (*queue, error) {
	q := &queue{socket: s}
	if err := q.mapMemory(flags); err != nil {
		q.unmapMemory()
		return nil, err
	}
	q.initReceiver(checksum)
	q.initTransmitter(longestFrame)
	return q, nil
}

func (q *queue) mapMemory(flags int) error {
	fd, layout := q.socket.fd, q.socket.layout
	at, err := ringOffsets(fd)
	if err != nil {
		return err
	}
	q.frames, err = mapShared(q.socket.memory, 0, layout.fileSize(), flags)
	if err != nil {
		return err
	}
	return cmp.Or(
		q.fill.mapFrom(fd, unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr, layout.receiveChunks),
		q.rx.mapFrom(fd, unix.XDP_PGOFF_RX_RING, at.Rx, layout.rxSlots()),
		q.tx.mapFrom(fd, unix.XDP_PGOFF_TX_RING, at.Tx, layout.transmitChunks()),
		q.completion.mapFrom(fd, unix.XDP_UMEM_PGOFF_COMPLETION_RING, at.Cr, layout.transmitChunks()),
	)
}

func (q *queue) unmapMemory() {
	for _, mapping := range [][]byte{q.frames, q.fill.mapping, q.rx.mapping, q.tx.mapping, q.completion.mapping} {
		if mapping != nil {
			_ = unix.Munmap(mapping)
		}
	}
}

// bytes returns size bytes of frame memory, with no capacity to spare.
func (q *queue) bytes(offset uint64, size int) []byte {
	end := offset + uint64(size)
	return q.frames[offset:end:end]
}

// watch prepares Arm, Wait and Descriptor.
func (q *queue) watch() (err error) {
	watched := []int{q.socket.fd}
	if q.packets != nil {
		watched[0] = q.packets.fd
	} else if q.copies != nil {
		watched = append(watched, q.copies.ring.fd)
	}
	if q.captured != nil {
		watched = append(watched, q.captured.ring.fd)
	}
	q.readable = watched[0]
	if len(watched) > 1 {
		set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("epoll_create1", err)
		}
		q.readable, q.ownsSet = set, true
		for _, fd := range watched {
			if err := unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
				return os.NewSyscallError("epoll_ctl", err)
			}
		}
	}
	q.sleeper, err = sleeper.New(q.readable)
	return err
}

func (q *queue) Arm() bool {
	q.captured.beforeSleep()
	// The socket does not report its frames while the interface is down.
	return !q.hasArrivals() && !q.copies.waiting() && !q.captured.waiting() && !q.hasRefusals() && q.sleeper.Arm()
}

func (q *queue) Wait() error { return q.sleeper.Wait() }

func (q *queue) Descriptor() int {
	q.polled.Store(true)
	return q.readable
}

func (q *queue) close() {
	if q.sleeper != nil {
		q.sleeper.Close()
	}
	if q.ownsSet {
		_ = unix.Close(q.readable)
	}
	if q.copies != nil {
		q.copies.close()
	}
	if q.packets != nil {
		q.packets.close()
	}
	if q.outbound != nil {
		q.outbound.owners.close()
	}
	if q.captured != nil {
		q.captured.ring.close()
	}
	q.unmapMemory()
	q.socket.close()
	if q.bulk != nil {
		_ = unix.Close(q.bulk.fd)
	}
}
