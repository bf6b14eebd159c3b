package engine

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/tcpip"
)

// A directory says which loop owns each connection. It is written when a connection opens or closes. A loop
// that receives another loop's frame looks the owner up through an [ownerCache].
type directory [256]directoryShard

type directoryShard struct {
	releases atomic.Uint64 // only a release can make a cached owner wrong
	mu       sync.Mutex
	owners   map[flowHash]uint16
	_        cpu.CacheLinePad
}

// flowKey is secret, so that a peer cannot aim its connections at one shard or one loop.
var flowKey = maphash.MakeSeed()

// A flowHash has separate bits for each of its uses. It is also the directory's key, in a third of the flow's
// size. Two flows have the same hash by a chance of one in 2^64.
type flowHash uint64

func hashFlow(flow tcpip.Flow) flowHash { return flowHash(maphash.Comparable(flowKey, flow)) }

func (h flowHash) shard(d *directory) *directoryShard { return &d[uint8(h)] }
func (h flowHash) slot(c *ownerCache) *cachedOwner    { return &c[uint32(h)>>8%uint32(len(c))] }
func (h flowHash) pick(n int) int                     { return int(uint32(h>>32) % uint32(n)) }

func (d *directory) claim(flow tcpip.Flow, claimant int) (owner int) {
	hash := hashFlow(flow)
	shard := hash.shard(d)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if owner, found := shard.owners[hash]; found {
		return int(owner)
	}
	if shard.owners == nil {
		shard.owners = map[flowHash]uint16{}
	}
	shard.owners[hash] = uint16(claimant)
	return claimant
}

func (d *directory) release(flow tcpip.Flow) {
	hash := hashFlow(flow)
	shard := hash.shard(d)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	delete(shard.owners, hash)
	shard.releases.Add(1)
}

// An ownerCache holds one loop's recent lookups in the directory. A hit takes no lock, and writes nothing.
type ownerCache [4096]cachedOwner

type cachedOwner struct {
	hash     flowHash
	owner    uint16
	valid    bool
	releases uint64 // of its shard, when it was looked up
}

func (d *directory) owner(flow tcpip.Flow, cache *ownerCache) (owner int, found bool) {
	hash := hashFlow(flow)
	shard, slot := hash.shard(d), hash.slot(cache)
	if slot.valid && slot.hash == hash && slot.releases == shard.releases.Load() {
		return int(slot.owner), true
	}
	shard.mu.Lock()
	defer shard.mu.Unlock()
	index, found := shard.owners[hash]
	if found {
		*slot = cachedOwner{hash, index, true, shard.releases.Load()}
	}
	return int(index), found
}
