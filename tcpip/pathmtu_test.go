package tcpip

import (
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/sender"
)

// RFC 2923 section 2.1.
func TestBlackHoleShrinksSegments(t *testing.T) {
	s := establishedBy(t, pkt{mss: 1460})
	s.write(filler(1460))
	s.frames()
	for i, size := range []int{1460, 1460, 1024, 1024, 1024, 536} {
		s.outAfter(rto<<i, pkt{seq: 1, ack: 1, data: filler(size)})
	}
}

// RFC 1191 sections 6.3 and 6.4.
func TestLowerMTUIsNoCongestionAndExpires(t *testing.T) {
	s := withSACK(t, 0)
	s.conn.SetKeepAlive(KeepAlive{})
	s.write(filler(1000))
	s.inICMP(unreachable, layers.ICMPv4CodeFragmentationNeeded, 840, quoteOf(s.oneFrame()))
	s.out(pkt{seq: 1, ack: 1, data: filler(800)}, pkt{seq: 801, ack: 1, data: filler(200)})
	s.acks(1)
	assert.False(t, s.conn.snd.Flight().Congestion().SawLoss())
	s.wait(sender.PathMTULifetime)
	s.sends(1, 1)
}

// afterTimeouts returns a connection whose first 1,460 bytes got through only after that many timeouts.
func afterTimeouts(t *testing.T, timeouts int) *script {
	s := establishedBy(t, pkt{mss: 1460})
	s.conn.SetKeepAlive(KeepAlive{})
	s.write(filler(1460))
	s.frames()
	for i := range timeouts {
		s.sendsAfter(rto << i)
		s.frames()
	}
	s.in(pkt{seq: 1, ack: 1461})
	return s
}

// nextSizes writes a full segment's worth, and returns the sizes that go out.
func (s *script) nextSizes() []int {
	s.write(filler(1460))
	return s.sizes()
}

func (s *script) sizes() (sizes []int) {
	for _, p := range s.segments() {
		sizes = append(sizes, len(p.data))
	}
	return sizes
}

func TestAnOutageLeavesSegmentsFull(t *testing.T) {
	for _, timeouts := range []int{3, 4, 7} {
		s := afterTimeouts(t, timeouts)
		for sent := 2; sent < 5; sent++ {
			assert.Equal(t, []int{1460}, s.nextSizes())
			s.in(pkt{seq: 1, ack: 1 + 1460*sent})
		}
		s.nextSizes()
		s.sendsAfter(rto)
		assert.Equal(t, []int{1460}, s.sizes(), "a later timeout is an ordinary one")
	}
}

func TestARealBlackHoleCostsOneTimeoutEachTimeItIsTried(t *testing.T) {
	for timeouts, small := range map[int]int{3: 1024, 6: 536} {
		s := afterTimeouts(t, timeouts)
		for round := range 2 {
			assert.Equal(t, []int{1460}, s.nextSizes())
			s.runUntil(rtt.MaxTimeout, func() bool { return len(s.sent) > 0 })
			assert.Equal(t, []int{small}, s.sizes())
			s.in(pkt{seq: 1, ack: 1 + 1460*(2+2*round)})
			assert.Equal(t, small, s.nextSizes()[0])
			for s.conn.snd.Queue().Len() > 0 {
				s.in(pkt{seq: 1, ack: s.conn.snd.Flight().Max().Since(s.iss)})
				s.frames()
			}
			s.wait(sender.PathMTULifetime)
		}
	}
}
