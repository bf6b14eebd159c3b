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
	assert.Equal(t, 10_000, cwnd(s.conn))
}
