package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWindowIsSpreadOverALongRoundTrip(t *testing.T) {
	s := withSACK(t, 100*time.Millisecond)
	setCwnd(s.conn, 50_000) // in slow start, a segment each millisecond
	s.write(filler(50_000))
	assert.InDelta(t, 10, len(s.frames()), 1)
	s.wait(20 * time.Millisecond)
	assert.InDelta(t, 20, len(s.frames()), 2)
	s.wait(22 * time.Millisecond)
	assert.Zero(t, s.conn.snd.Unsent())
}

func TestShortRoundTripIsNotPaced(t *testing.T) {
	s := withSACK(t, time.Millisecond)
	setCwnd(s.conn, 50_000)
	s.sends(0, 49)
}
