package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSlowStartDoublesAndIdlenessRestarts(t *testing.T) {
	s := established(t)
	s.write(filler(30_000))
	s.out(full(0, 9)...)
	s.in(pkt{seq: 1, ack: 10_001})
	s.out(full(10, 29)...)
	s.in(pkt{seq: 1, ack: 30_001})
	s.wait(time.Second)
	s.write(filler(30_000))
	s.out(full(30, 39)...)
}

func TestUnusedWindowDoesNotGrow(t *testing.T) {
	s := established(t)
	s.write(filler(3000))
	s.frames()
	s.in(pkt{seq: 1, ack: 3001})
	assert.Equal(t, 10_000, s.conn.congestion.window())
}

func TestAvoidanceAddsASegmentPerWindow(t *testing.T) {
	r := newReno(1000, false)
	r.onLoss(10_000, 1000)
	r.onAck(4000, 1000)
	assert.Equal(t, 5000, r.window())
	r.onAck(1000, 1000)
	assert.Equal(t, 6000, r.window())
	r.onLoss(1000, 1000)
	assert.Equal(t, 2000, r.window())
}
