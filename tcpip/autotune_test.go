package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip/internal/buffer"
)

func TestQueuesGrowOnlyWhereThatHelps(t *testing.T) {
	for name, c := range map[string]struct {
		change func(s *simulation, sender *simEnd)
		grows  bool
	}{
		"long path":  {func(*simulation, *simEnd) {}, true},
		"short path": {func(s *simulation, _ *simEnd) { s.delay = 50 * time.Microsecond }, false},
		"sizes are set": {func(_ *simulation, e *simEnd) {
			e.writeBuffer, e.peer.readBuffer = buffer.DefaultLimit, buffer.DefaultLimit
		}, false},
		"no memory": {func(s *simulation, _ *simEnd) {
			*budgetOf(s.hosts[0].queues[0].Stack), *budgetOf(s.hosts[1].queues[0].Stack) = 0, 0
		}, false},
	} {
		s, sender := oneWay(t, nic.Info{MTU: 9000, Checksum: true}, 4<<20)
		s.delay = 20 * time.Millisecond
		c.change(s, sender)
		s.run()
		assert.Equal(t, c.grows, *field[int32](&sender.conn.snd, "limit") > buffer.DefaultLimit, name)
		assert.Equal(t, c.grows, *field[int32](&sender.peer.conn.rcv, "limit") > buffer.DefaultLimit, name)
	}
}

func TestQueuesThatHaveGrownTakeNoMoreOnceMemoryIsShort(t *testing.T) {
	s := withSACK(t, 20*time.Millisecond)
	*field[int32](&s.conn.snd, "limit"), *field[int32](&s.conn.rcv, "limit") = buffer.MaxLimit, buffer.MaxLimit
	*field[int32](&s.conn.rcv, "ceiling"), *budgetOf(s.Stack) = 2*buffer.MaxLimit, 0
	s.conn.rcv.Offer(buffer.MaxLimit)
	s.in(pkt{seq: buffer.MaxLimit - 10, ack: 1, data: "x"})
	assert.Zero(t, s.pool.InUse(), "for one early byte")
	s.dropped(DropNoMemory, 1)
	taken, _ := s.conn.Write(make([]byte, buffer.MaxLimit))
	assert.Equal(t, buffer.MinShare, taken)
}
