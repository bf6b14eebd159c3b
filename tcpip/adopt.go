package tcpip

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nic/wire"
)

// loadStep is about how many bytes of adopted queues one Output copies.
const loadStep = 512 << 10

// An adoption is the connections that a stack has taken over from processes that have ended.
type adoption struct {
	count, bytes int
	unloaded     fifo.Queue[*adoptee]
	addrs        []adoptedAddr
	ports        map[uint16]int // how many use each local port
	routes       routeTable
}

// Adopt takes over a recorded connection as an orphan, which sends what is queued and then a
// FIN, or a reset if the record says so. It discards the stream and reports false if it
// cannot: the flow is taken by a connection that is not in TIME-WAIT, say, or its addresses make no sense. The local address need not
// be the stack's, which then answers for it until its last adopted connection has ended.
//
// Output copies the queues in steps, in the order of adoption. Until its turn a connection
// is silent, and has no record in the stack's own Memory.
func (s *Stack) Adopt(stream *connmem.Stream) bool {
	local, remote := stream.Local.Addr(), stream.Remote.Addr()
	flow := flowOf(stream.Local, stream.Remote)
	if old := s.find(&flow); old != nil && old.state == TimeWait {
		old.finish()
	}
	sound := wire.IsUnicast(local) && s.isHost(remote) && local.Is4() == remote.Is4() && stream.Local != stream.Remote
	// A peer at an address that only this stack has is gone too.
	if !sound || s.owns(remote) && s.server == nil || len(s.conns) >= maxConns || !s.adoption.hasRoomFor(local) || !s.claim(flow) {
		stream.Discard()
		return false
	}
	s.countAdopted(local, 1)
	c := s.newConn(flow, path{local: local, remote: remote, hop: s.adoptedHop(remote)}, Established)
	a := &adoptee{conn: c, stream: stream, length: stream.Len}
	a.timer.owner, c.watcher, c.orphaned = a, a, true
	c.restore(stream)
	s.adoption.tally(a, 1)
	if stream.Len == 0 {
		a.load()
	} else {
		s.adoption.unloaded.Push(a)
	}
	return true
}

// Forget ends a flow's connection, if there is one, and tells the peer nothing. It is for one that a newer has replaced.
func (s *Stack) Forget(local, remote netip.AddrPort) {
	flow := flowOf(local, remote)
	if c := s.find(&flow); c != nil {
		c.fail(syscall.ECONNABORTED)
	}
}

func (d *adoption) tally(a *adoptee, change int) {
	if d.ports == nil {
		d.ports = map[uint16]int{}
	}
	port := a.conn.localPort
	d.count, d.bytes, d.ports[port] = d.count+change, d.bytes+change*a.length, d.ports[port]+change
	if d.ports[port] == 0 {
		delete(d.ports, port)
	}
}

// AdoptedPorts returns the local ports of the adopted connections that have yet to reach TIME-WAIT or their end, in order.
func (s *Stack) AdoptedPorts() []uint16 { return slices.Sorted(maps.Keys(s.adoption.ports)) }

// restore sets all but the queue.
func (c *Conn) restore(stream *connmem.Stream) {
	snd, rcv, now := &c.snd, &c.rcv, c.stack.now
	snd.startAt(seq(stream.Start))
	rcv.nxt, rcv.finished = seq(stream.Received), stream.Flags&connmem.PeerFinished != 0
	if rcv.finished {
		rcv.nxt++
	}
	if stream.Flags&connmem.FinAcked != 0 {
		snd.startAt(snd.una + 1)
	}
	// No window that was offered is wider, and any data draws a reset.
	rcv.edge, rcv.acked, rcv.tunedTo = rcv.nxt.add(0xffff), rcv.nxt, rcv.nxt
	if stream.Scale != connmem.NoScale {
		snd.scale, rcv.scale, rcv.edge = stream.Scale, windowScale, rcv.nxt.add(defaultBuffer)
	}
	snd.peerMSS = max(stream.MSS, minMSS)
	snd.pathMSS, c.recovery.sack = int32(snd.peerMSS), stream.Flags&connmem.SACK != 0
	// The peer's next timestamp is taken, whatever it is. An echo of zero is no measure of the path to it.
	c.stamps = timestamps{enabled: stream.Flags&connmem.Timestamps != 0, recentAt: now.add(-stampLifetime)}
	c.stamps.offset = stream.Stamp + 1 - c.stampNow()
	c.congestion = newCongestion(c.mss(), false)
	c.recovery.recover, c.recovery.newReno.threshold = snd.una-1, duplicateThreshold
	// The peer's window is not recorded. If it is narrower than the first flight, the ACK of that says so.
	snd.setWindow(&segment{seq: rcv.nxt - 1}, int32(c.congestion.cwnd))
	snd.oldest, c.keepAlive.enabled = snd.una.add(-maxBuffer), false
	c.closeAt = now.add(max(orphanLife-stream.Age, 0))
}

// LoadAdopted copies all the queues that Output has not come to yet.
func (s *Stack) LoadAdopted() { s.loadSome(math.MaxInt) }

// DiscardUnloaded forgets the adopted connections that Output has not come to yet, and so closes the descriptors that they were in.
func (s *Stack) DiscardUnloaded() {
	for unloaded := &s.adoption.unloaded; unloaded.Len() > 0; {
		if a := unloaded.Pop(); a.stream != nil {
			a.conn.finish()
		}
	}
}

func (s *Stack) loadSome(bytes int) {
	for unloaded := &s.adoption.unloaded; bytes > 0 && unloaded.Len() > 0; {
		if a := unloaded.Pop(); a.stream != nil {
			bytes -= a.length
			a.load()
		}
	}
}

func (a *adoptee) load() {
	c, stream := a.conn, a.stream
	a.stream = nil
	whole := c.loadQueue(stream)
	switch {
	case !whole || stream.Flags&connmem.Reset != 0:
		a.phase, c.resetCauses = flushing, askedToReset
	case stream.Flags&connmem.FinAcked != 0 && c.rcv.finished:
		c.finish()
		return
	case stream.Flags&connmem.FinAcked != 0:
		c.enterFinWait2()
	case c.rcv.finished:
		c.setState(LastAck)
	default:
		c.setState(FinWait1)
	}
	c.recordAdopted(c.stack.now.add(-stream.Age))
	c.markDue()
	c.schedule()
}

// loadQueue reports whether it could read the whole queue. Otherwise it leaves that empty.
func (c *Conn) loadQueue(stream *connmem.Stream) bool {
	q, p := &c.snd.data, &c.stack.pool
	var own []byte
	if stream.OwnLen > 0 {
		own, _ = q.extend(p, stream.OwnLen) // in one piece, since the ring is new
	}
	loans, err := stream.Load(own)
	if err != nil {
		q.release(p)
		return false
	}
	if len(loans) > 0 {
		q.loans = p.getLoans()
		q.loans.count = copy(q.loans.items[:], loans)
	}
	for _, l := range loans {
		q.loans.own += l.After
	}
	q.length = stream.Len
	return true
}

// recordAdopted makes the record live last, since it would otherwise hide the one that it was read from.
func (c *Conn) recordAdopted(orphanedAt Instant) {
	if arena := c.stack.pool.arena; arena != nil {
		c.record = arena.NewRecord()
	}
	if c.record == 0 {
		return
	}
	start := c.snd.una
	if c.state == FinWait2 {
		start--
	}
	c.describe(start)
	c.recorded |= flagIf(c.rcv.finished, connmem.PeerFinished)
	if c.snd.data.length > 0 {
		c.recordWritten()
	}
	c.recordOrphaned(orphanedAt)
}

// tenantFinWait is how long an adopted connection on a shared address waits for the peer's FIN.
// What the peer sends later is refused by the address's owner, much as it would be here.
const tenantFinWait = 2 * time.Second

func (c *Conn) finWait() time.Duration {
	if c.adoptee() != nil && !c.lastToAnswer() {
		return tenantFinWait
	}
	return orphanFinWait
}

// lastToAnswer reports whether the address may fall silent once c has ended, so that a peer which is still there needs a reset.
func (c *Conn) lastToAnswer() bool {
	return c.adoptee() != nil && !c.stack.config.Role.HasSomePorts() && !c.stack.config.BriefFinWait
}
