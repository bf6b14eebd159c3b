package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/recovery"
)

// RFC 8985 section 6.2, step 4.
func TestThreeSACKedSegmentsShowEveryHoleAtOnce(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	s.acks(0, 1, 3)
	s.silent()
	s.acks(0, 4, 10, 1, 3)
	s.out(full(0, 0)[0], full(3, 3)[0])
	s.acks(10)
	assert.Equal(t, 7000, cwnd(s.conn))
}

// RFC 8985 section 6.3.
func TestOneSACKedSegmentWaitsForTheReorderingWindow(t *testing.T) {
	s := withSACK(t, 80*time.Millisecond)
	s.sends(0, 1)
	s.wait(80 * time.Millisecond)
	s.acks(0, 1, 2)
	s.outAfter(20*time.Millisecond, full(0, 0)...)
}

// RFC 8985 section 9.1.
func TestLostRetransmissionNeedsNoTimeout(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 4)
	s.acks(0, 1, 5)
	s.out(full(0, 0)...)
	s.wait(time.Millisecond)
	s.sends(5, 5)
	s.acks(0, 1, 6)
	s.out(full(0, 0)...)
}

// RFC 8985 section 6.2, steps 3 and 4.
func TestKnownReorderingIsWaitedOut(t *testing.T) {
	const rtt = 80 * time.Millisecond
	s := withSACK(t, rtt)
	s.sends(0, 1)
	s.wait(rtt)
	s.acks(0, 1, 2)
	s.acks(2)
	s.sends(2, 7)
	s.wait(rtt)
	s.acks(2, 3, 8)
	s.outAfter(rtt/4, full(2, 2)...)
	s.acks(8)
	s.acks(8, 2, 3)
	s.sends(8, 12)
	s.wait(rtt)
	s.acks(8, 9, 13)
	s.outAfter(rtt/2, full(8, 8)...)
}

func TestLostFINIsFoundLikeData(t *testing.T) {
	s := withSACK(t, 0)
	s.write(filler(2000))
	assert.NoError(t, s.conn.CloseWrite())
	s.frames()
	s.outAfter(recovery.CleanProbeDelay, pkt{flags: fin, seq: 1002, ack: 1, data: filler(999)})
}

// RFC 6298 section 3.
func TestAnOutageIsNoRoundTrip(t *testing.T) {
	const rtt = 20 * time.Millisecond
	s := withSACK(t, rtt)
	s.sends(0, 3)
	s.outAfter(2*rtt+recovery.ProbeMargin, full(3, 3)...)
	s.outAfter(rto+rtt, full(0, 0)...)
	s.acks(4, 0, 1)
	assert.Equal(t, rtt, s.conn.Info().RTT)
}
