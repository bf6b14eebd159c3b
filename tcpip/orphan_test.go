package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

// starvedOrphan has been closed with data that a shut window holds back.
func starvedOrphan(t *testing.T) *script {
	s := establishedBy(t, pkt{mss: 1000, window: shut})
	s.write(filler(50_000))
	s.conn.Close()
	require.Equal(t, 1, s.Stats().Orphans)
	return s
}

// playUntilReset answers whatever the stack sends, and returns how long that went on.
func (s *script) playUntilReset(answer func()) time.Duration {
	for began := s.clock.Now(); s.clock.Now().Since(began) < time.Hour; answer() {
		s.runUntil(time.Hour, func() bool { return len(s.sent) > 0 })
		if sent := s.segments(); sent[len(sent)-1].flags == rstAck {
			assert.Zero(s.t, gauges(s.Stack))
			return s.clock.Now().Since(began)
		}
	}
	return time.Hour
}

func TestOrphanGivesUpOnAWindowThatStaysShut(t *testing.T) {
	s := starvedOrphan(t)
	assert.Less(t, s.playUntilReset(func() { s.in(pkt{seq: 1, ack: 1, window: shut}) }), 6*time.Minute)
}

func TestOrphanGivesUpOnAWindowThatTrickles(t *testing.T) {
	s := starvedOrphan(t)
	lasted := s.playUntilReset(func() {
		s.in(pkt{seq: 1, ack: s.conn.snd.Flight().Max().Since(s.iss), window: 1})
		s.Advance(s.clock.Now().Add(time.Second))
	})
	assert.InEpsilon(t, orphanLife, lasted, 0.01)
}

func TestStalledOrphanGivesUpMemoryThatIsNeeded(t *testing.T) {
	s := starvedOrphan(t)
	*budgetOf(s.Stack) = s.pool.InUse()
	assert.Less(t, s.playUntilReset(func() { s.in(pkt{seq: 1, ack: 1, window: shut}) }), 15*time.Second)
	assert.EqualValues(t, 1, s.Stats().Evictions)
}

func TestOldestOrphanMakesWay(t *testing.T) {
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	listeners := p.listen(8)
	var servers []*Conn
	for i := range maxOrphans + 2 {
		_, server := p.connect(listeners[i%len(listeners)])
		server.Close()
		servers = append(servers, server)
	}
	assert.Equal(t, Stats{Conns: maxOrphans, Orphans: maxOrphans, Closing: 1}, gauges(p.server))
	assert.Equal(t, Closed, servers[1].State())
	assert.Equal(t, FinWait2, servers[2].State())

	_, last := p.connect(listeners[0])
	p.server.Drain()
	last.Close()
	assert.Equal(t, FinWait2, servers[2].State())
}
