package testpair

import (
	"net/netip"
	"sync"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/nic/wire"
)

// Hashed returns the ends of a ring whose frames land on a queue that their
// ports choose, as on a NIC with receive-side scaling. Both are a [driver.Steerer].
func Hashed(queues int) (left, right nic.Link) {
	left, right = ring.Pair(MTU, queues)
	return hash(left), hash(right)
}

type hashed struct{ nic.Link }

func hash(link nic.Link) nic.Link {
	all, mu := link.Queues(), new(sync.Mutex)
	return hashed{Wrap(link, func(_ int, q nic.Queue) nic.Queue { return &hashingQueue{Queue: q, all: all, mu: mu} })}
}

func (h hashed) QueueOf(local, remote netip.AddrPort) (int, bool) {
	return queueOf(remote.Port(), local.Port(), len(h.Queues())), true
}

// queueOf gives the same queue both ways.
func queueOf(from, to uint16, queues int) int { return int(uint32(from^to)*0x9e3779b1>>16) % queues }

// A hashingQueue holds frames until Flush, when it can read their ports.
type hashingQueue struct {
	nic.Queue
	all      []nic.Queue
	mu       *sync.Mutex // for sending on any of them
	frames   [][]byte
	offloads []nic.Offload
}

func (q *hashingQueue) Stage(size int, offload nic.Offload) []byte {
	q.frames, q.offloads = append(q.frames, make([]byte, size)), append(q.offloads, offload)
	return q.frames[len(q.frames)-1]
}

func (q *hashingQueue) Flush() (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, frame := range q.frames {
		out, offload := q.all[0], q.offloads[i]
		if offload.ChecksumStart != 0 {
			ports := wire.TCP(frame[offload.ChecksumStart:])
			out = q.all[queueOf(ports.SrcPort(), ports.DstPort(), len(q.all))]
		}
		copy(out.Stage(len(frame), offload), frame) // a full ring loses it
		_, _ = out.Flush()                          // never fails
	}
	q.frames, q.offloads = q.frames[:0], q.offloads[:0]
	return false, nil
}
