package control

import (
	"encoding/binary"
	"net/netip"

	"github.com/duet/duet/nic/driver/rss"
)

// maxIndirection keeps a Steering within a message, beside a Welcome and a Network.
const maxIndirection = 2048

// Steering lets a program predict on which of its queues a flow will arrive. It is only a hint, and netd delivers in
// the same way whether or not the program uses it.
type Steering struct {
	// Hash is the device's receive hash, with the forwarder's loops in place of the device's queues.
	Hash rss.Table `json:"hash"`
	// FirstLoop is the loop that serves the program's first queue. The next loop serves its second queue, and so on in
	// a circle.
	FirstLoop int `json:"first_loop"`
}

// HashOverLoops returns the hash of a link whose queue q is served by loop q modulo loops, or nil if it is of no use.
func HashOverLoops(device rss.Table, loops int) *rss.Table {
	if loops == 1 || len(device.Indirection) == 0 || len(device.Indirection) > maxIndirection {
		return nil
	}
	folded := device
	folded.Queues, folded.Indirection = loops, make([]uint32, len(device.Indirection))
	for i, queue := range device.Indirection {
		folded.Indirection[i] = queue
		if queue < uint32(device.Queues) { // Any other entry stays unknown.
			folded.Indirection[i] %= uint32(loops)
		}
	}
	return &folded
}

// QueueOf returns the one of a program's queues on which segments from remote to local arrive. s may be nil.
func (s *Steering) QueueOf(local, remote netip.AddrPort, loops, queues int) (queue int, known bool) {
	if loops == 1 {
		return QueueOf(local.Port(), remote, queues), true
	}
	if s == nil || s.Hash.Queues != loops || loops < 1 || loops > queues || s.FirstLoop < 0 || s.FirstLoop >= loops {
		return 0, false
	}
	loop, known := s.Hash.QueueOf(local, remote)
	first := (loop - s.FirstLoop + loops) % loops
	served := (queues - first + loops - 1) / loops
	return first + loops*QueueOf(local.Port(), remote, served), known
}

// QueueOf picks one of a number of queues for a flow. A forwarder's loop
// applies it to those of a program's queues that it serves.
func QueueOf(localPort uint16, remote netip.AddrPort, queues int) int {
	const golden = 0x9e3779b97f4a7c15
	addr := remote.Addr().As16()
	hash := (binary.BigEndian.Uint64(addr[:])*golden ^ binary.BigEndian.Uint64(addr[8:])) * golden
	hash = (hash>>32 ^ hash<<32 ^ uint64(remote.Port())<<16 ^ uint64(localPort)) * golden
	return int(hash >> 32 * uint64(queues) >> 32)
}
