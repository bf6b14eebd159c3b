package xdp

import (
	"cmp"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/fdwait"
	"github.com/duet/duet/nic"
)

var errRemoved = fmt.Errorf("xdp: the interface is gone: %w", unix.ENODEV)

// A queue runs one mapped socket.
type queue struct {
	socket   socket
	frames   []byte
	zeroCopy bool
	receiver
	transmitter

	waiter  *fdwait.Waiter
	arming  sync.Mutex // keeps Arm off a waiter that markRemoved is closing
	removed atomic.Bool
	closed  atomic.Bool
}

// mapQueue maps an unused socket and hands the kernel its receive chunks. On
// success the queue owns the socket.
func mapQueue(s socket, mtu int, checksum nic.ChecksumState) (*queue, error) {
	q := &queue{socket: s}
	err := q.mapMemory()
	if err == nil {
		q.waiter, err = fdwait.New(s.fd)
	}
	if err != nil {
		q.unmapMemory()
		return nil, err
	}
	q.initReceiver(checksum)
	q.initTransmitter(mtu)
	return q, nil
}

func (q *queue) mapMemory() error {
	fd, layout := q.socket.fd, q.socket.layout
	at, err := ringOffsets(fd)
	if err != nil {
		return err
	}
	if q.frames, err = mapShared(q.socket.memory, 0, layout.size()); err != nil {
		return err
	}
	return cmp.Or(
		q.fill.mapFrom(fd, unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr, layout.receiveChunks),
		q.rx.mapFrom(fd, unix.XDP_PGOFF_RX_RING, at.Rx, layout.receiveChunks),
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

func (q *queue) Arm() bool {
	q.arming.Lock()
	defer q.arming.Unlock()
	// The socket does not report its frames while the interface is down.
	return !q.removed.Load() && q.rx.producer.Load() == q.rx.next && q.waiter.Arm()
}

func (q *queue) Wait() error {
	if err := q.waiter.Wait(); err != nil && q.closed.Load() {
		return net.ErrClosed
	}
	return nil
}

// markRemoved makes Receive fail and Wait return. Any goroutine may call it.
func (q *queue) markRemoved() {
	q.arming.Lock()
	defer q.arming.Unlock()
	q.removed.Store(true)
	_ = q.waiter.Close()
}

func (q *queue) close() {
	q.closed.Store(true)
	_ = q.waiter.Close()
	q.unmapMemory()
	q.socket.close()
}
