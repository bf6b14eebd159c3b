package netd

import (
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
)

const (
	// pairTime is how long a request to pair stands, and how long memory then waits to be collected.
	pairTime = 2 * time.Second
	// These bound the requests that stand, each of which may hold a descriptor.
	maxPairsPerUser, maxPairs = 128, 512
)

// pairings gives the programs at the two ends of a TCP connection memory to share. The keeper never maps it.
type pairings struct {
	mu      sync.Mutex
	waiting map[control.Pair]*pairRequest
	perUser map[int]int
}

// A pairRequest is from the holder of the local port of its key.
type pairRequest struct {
	from   *session
	memory int // It is negative until the far end has asked.
	expiry *time.Timer
}

// pair answers OpPair.
func (ps *programs) pair(s *session, asked *control.Pair) error {
	if asked == nil || asked.Size < 1 || asked.Size > control.MaxPairSize || asked.Local == asked.Remote {
		return s.Send(control.Reply{Error: control.Refuse(syscall.EINVAL, "a pair needs two ends, and 1 to %d bytes", control.MaxPairSize)})
	}
	if !ps.holdsLocalEnd(s, asked) {
		return s.Send(control.Reply{Error: control.Refuse(syscall.EACCES, "%s is not this program's", asked.Local)})
	}
	memory, refusal := ps.pairings.ask(s, *asked)
	if memory < 0 {
		return s.Send(control.Reply{Error: refusal})
	}
	defer unix.Close(memory)
	return s.Send(control.Reply{}, memory)
}

func (ps *programs) holdsLocalEnd(s *session, asked *control.Pair) bool {
	defer ps.lockFor(s.caller)()
	t, addr := s.tenant, asked.Local.Addr()
	if own := t.Addrs(); len(own) > 0 {
		return slices.Contains(own, addr)
	}
	return slices.Contains(ps.network.current.IPs(), addr) && t.Holds(control.Port{Proto: wire.ProtoTCP, Number: asked.Local.Port()})
}

// ask returns a descriptor that the caller must close, or a negative one if the far end has yet to ask.
func (p *pairings) ask(s *session, asked control.Pair) (int, *control.Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if own := p.waiting[asked]; own != nil && own.from == s && own.memory >= 0 {
		return p.remove(asked), nil
	}
	p.discard(asked)
	if far := p.waiting[control.Pair{Local: asked.Remote, Remote: asked.Local, Size: asked.Size}]; far != nil && far.memory < 0 {
		memory, err := far.giveMemory(asked.Size)
		if err != nil {
			return -1, control.Refuse(syscall.ENOBUFS, "%v", err)
		}
		return memory, nil
	}
	if len(p.waiting) >= maxPairs || p.perUser[s.UID] >= maxPairsPerUser {
		return -1, control.Refuse(syscall.EBUSY, "too many connections are waiting for shared memory; ask again later")
	}
	if p.waiting == nil {
		p.waiting, p.perUser = map[control.Pair]*pairRequest{}, map[int]int{}
	}
	request := &pairRequest{from: s, memory: -1}
	request.expiry = time.AfterFunc(pairTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.waiting[asked] == request {
			p.discard(asked)
		}
	})
	p.waiting[asked] = request
	p.perUser[s.UID]++
	return -1, nil
}

// giveMemory returns a second descriptor of that memory.
func (r *pairRequest) giveMemory(size int) (int, error) {
	memory, err := newMemory("duet-shm", size)
	if err != nil {
		return -1, err
	}
	if err = seal(memory, fixedSize); err == nil {
		r.memory, err = unix.FcntlInt(uintptr(memory), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		r.memory = -1
		_ = unix.Close(memory)
		return -1, err
	}
	r.expiry.Reset(pairTime)
	return memory, nil
}

// remove returns the request's memory.
func (p *pairings) remove(key control.Pair) int {
	r := p.waiting[key]
	r.expiry.Stop()
	delete(p.waiting, key)
	p.perUser[r.from.UID]--
	if p.perUser[r.from.UID] == 0 {
		delete(p.perUser, r.from.UID)
	}
	return r.memory
}

func (p *pairings) discard(key control.Pair) {
	if p.waiting[key] == nil {
		return
	}
	if memory := p.remove(key); memory >= 0 {
		_ = unix.Close(memory)
	}
}
