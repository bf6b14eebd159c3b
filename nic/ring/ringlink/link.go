package ringlink

import (
	"errors"
	"net"

	"github.com/duet/duet/nic"
)

// pairBytes is the size of each ring that Pair makes.
const pairBytes = 1 << 20

type link struct {
	info   nic.Info
	queues []nic.Queue
	bells  []Bell
}

// NewLink makes a link of queues. Closing it closes their bells; their memory
// remains the caller's.
func NewLink(info nic.Info, queues ...*Queue) nic.Link {
	l := &link{info: info}
	for _, q := range queues {
		l.queues, l.bells = append(l.queues, q), append(l.bells, q.bell)
	}
	return l
}

func (l *link) Info() nic.Info      { return l.info }
func (l *link) Queues() []nic.Queue { return l.queues }

func (l *link) Close() (err error) {
	for _, bell := range l.bells {
		err = errors.Join(err, bell.Close())
	}
	return err
}

// Pair returns two links that are joined queue to queue, with every offload.
func Pair(mtu, queues int) (left, right nic.Link) {
	var lefts, rights []*Queue
	for range max(queues, 1) {
		mem := make([]byte, Size(pairBytes))
		toLeft, toRight := make(chan struct{}, 1), make(chan struct{}, 1)
		// Memory of this size is always accepted.
		l, _ := NewQueue(mem, Left, &channelBell{toLeft, toRight, make(chan struct{})})
		r, _ := NewQueue(mem, Right, &channelBell{toRight, toLeft, make(chan struct{})})
		lefts, rights = append(lefts, l), append(rights, r)
	}
	info := func(host byte) nic.Info {
		return nic.Info{MAC: nic.MAC{0x02, 5: host}, MTU: min(mtu, nic.MaxMTU), Checksum: true, Segmentation: true}
	}
	return NewLink(info(1), lefts...), NewLink(info(2), rights...)
}

type channelBell struct{ mine, theirs, closed chan struct{} }

func (b *channelBell) Ring() {
	select {
	case b.theirs <- struct{}{}:
	default:
	}
}

func (b *channelBell) Wait() error {
	select {
	case <-b.mine:
	case <-b.closed:
	}
	if b.isClosed() {
		return net.ErrClosed
	}
	return nil
}

func (b *channelBell) isClosed() bool {
	select {
	case <-b.closed:
		return true
	default:
		return false
	}
}

func (b *channelBell) Close() error {
	if b.isClosed() {
		return net.ErrClosed
	}
	close(b.closed)
	return nil
}
