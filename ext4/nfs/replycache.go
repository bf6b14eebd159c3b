package nfs

import (
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	cachedReplies = 8192
	// replyLife outlasts a client's retransmission timer, which Linux sets to a minute.
	replyLife = 3 * time.Minute
)

var argumentSeed = maphash.MakeSeed()

// A replyKey is the same for a call and its retransmission, which comes from
// the same port even if the client had to connect again.
type replyKey struct {
	client              netip.AddrPort
	xid, procedure, uid uint32
	arguments           uint64
}

type cachedReply struct {
	key     replyKey
	arrived time.Time
	done    chan struct{}
	reply   []byte
}

// A replyCache answers a repeated call as it did the first: RFC 1813, section 4.5.
type replyCache struct {
	mu     sync.Mutex
	byKey  map[replyKey]*cachedReply
	ring   [cachedReplies]*cachedReply
	oldest int
}

func (rc *replyCache) do(c *call, number uint32, p procedure) []byte {
	entry, repeated := rc.enter(replyKey{c.connection.client, c.xid, number, c.user.uid, maphash.Bytes(argumentSeed, c.args.Data)}, time.Now())
	if repeated {
		<-entry.done
		return c.head[:copy(c.head[:], entry.reply)]
	}
	reply := c.invoke(p)
	entry.reply = slices.Clone(reply)
	close(entry.done)
	return reply
}

func (rc *replyCache) enter(key replyKey, now time.Time) (entry *cachedReply, repeated bool) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if entry = rc.byKey[key]; entry != nil && now.Sub(entry.arrived) < replyLife {
		return entry, true
	}
	if rc.byKey == nil {
		rc.byKey = map[replyKey]*cachedReply{}
	}
	if old := rc.ring[rc.oldest]; old != nil && rc.byKey[old.key] == old {
		delete(rc.byKey, old.key)
	}
	entry = &cachedReply{key: key, arrived: now, done: make(chan struct{})}
	rc.byKey[key], rc.ring[rc.oldest] = entry, entry
	rc.oldest = (rc.oldest + 1) % cachedReplies
	return entry, false
}
