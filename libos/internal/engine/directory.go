package engine

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/internal/tcpip"
)

// A directory says which loop has each connection. It is written when one opens
// or closes. Frames that land on another loop's queue consult an [ownerCache].
type directory [256]directoryShard

type directoryShard struct {
	releases atomic.Uint64 // only a release can make a cached owner wrong
	mu       sync.Mutex
	owners   map[tcpip.Flow]int
	_        cpu.CacheLinePad
}

// flowKey is secret, so that a peer cannot aim its connections at one shard or one loop.
var flowKey = maphash.MakeSeed()

// A flowHash has separate bits for each of its uses.
type flowHash uint64

func hashFlow(flow tcpip.Flow) flowHash { return flowHash(maphash.Comparable(flowKey, flow)) }

func (h flowHash) shard(d *directory) *directoryShard { return &d[uint8(h)] }
func (h flowHash) slot(c *ownerCache) *cachedOwner    { return &c[uint32(h)>>8%uint32(len(c))] }
func (h flowHash) pick(n int) int                     { return int(uint32(h>>32) % uint32(n)) }

func (d *directory) claim(flow tcpip.Flow, claimant int) (owner int) {
	shard := hashFlow(flow).shard(d)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if owner, found := shard.owners[flow]; found {
		return owner
	}
	if shard.owners == nil {
		shard.owners = map[tcpip.Flow]int{}
	}
	shard.owners[flow] = claimant
	return claimant
}

func (d *directory) release(flow tcpip.Flow) {
	shard := hashFlow(flow).shard(d)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	delete(shard.owners, flow)
	shard.releases.Add(1)
}

// An ownerCache is one loop's memory of the directory. A hit takes no lock, and writes nothing.
type ownerCache [4096]cachedOwner

type cachedOwner struct {
	flow     tcpip.Flow
	owner    uint16
	valid    bool
	releases uint64 // of its shard, when it was looked up
}

func (d *directory) owner(flow tcpip.Flow, cache *ownerCache) (owner int, found bool) {
	hash := hashFlow(flow)
	shard, slot := hash.shard(d), hash.slot(cache)
	if slot.valid && slot.flow == flow && slot.releases == shard.releases.Load() {
		return int(slot.owner), true
	}
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if owner, found = shard.owners[flow]; found {
		*slot = cachedOwner{flow, uint16(owner), true, shard.releases.Load()}
	}
	return owner, found
}
