package tcpip

import (
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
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
	assert.False(t, s.conn.congestion.sawLoss())
	s.wait(pathMTULifetime)
	s.sends(1, 1)
}
