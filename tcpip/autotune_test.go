package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
)

func TestQueuesGrowOnlyWhereThatHelps(t *testing.T) {
	for name, c := range map[string]struct {
		change func(s *simulation, sender *simEnd)
		grows  bool
	}{
		"long path":     {func(*simulation, *simEnd) {}, true},
		"short path":    {func(s *simulation, _ *simEnd) { s.delay = 50 * time.Microsecond }, false},
		"sizes are set": {func(_ *simulation, e *simEnd) { e.writeBuffer, e.peer.readBuffer = defaultBuffer, defaultBuffer }, false},
		"no memory": {func(s *simulation, _ *simEnd) {
			s.hosts[0].queues[0].pool.budget, s.hosts[1].queues[0].pool.budget = 0, 0
		}, false},
	} {
		s, sender := oneWay(t, nic.Info{MTU: 9000, Checksum: true}, 4<<20)
		s.delay = 20 * time.Millisecond
		c.change(s, sender)
		s.run()
		assert.Equal(t, c.grows, sender.conn.snd.limit > defaultBuffer, name)
		assert.Equal(t, c.grows, sender.peer.conn.rcv.limit > defaultBuffer, name)
	}
}

func TestQueuesThatHaveGrownTakeNoMoreOnceMemoryIsShort(t *testing.T) {
	s := withSACK(t, 20*time.Millisecond)
	s.conn.snd.limit = maxBuffer
	s.conn.rcv.setLimit(maxBuffer)
	s.conn.rcv.edge, s.pool.budget = s.conn.rcv.nxt.add(maxBuffer), 0
	s.in(pkt{seq: maxBuffer - 10, ack: 1, data: "x"})
	assert.Zero(t, s.pool.lent, "for one early byte")
	s.dropped(DropNoMemory, 1)
	taken, _ := s.conn.Write(make([]byte, maxBuffer))
	assert.Equal(t, minShare, taken)
}
