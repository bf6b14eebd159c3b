package tcpip

import (
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
)

func TestUserTimeoutEndsAStalledConnection(t *testing.T) {
	for _, timeout := range []time.Duration{5 * time.Second, time.Hour} { // sooner and later than the limit on retries
		s := established(t)
		s.conn.SetUserTimeout(timeout)
		s.write("a")
		s.flush()
		s.wait(timeout - time.Second)
		s.inState(Established)
		s.wait(2 * time.Second)
		s.readUntil("", syscall.ETIMEDOUT)
		assert.Empty(t, s.options)
	}
}

func TestProgressRestartsTheUserTimeout(t *testing.T) {
	s := established(t)
	s.conn.SetUserTimeout(5 * time.Second)
	s.write("abcd")
	s.flush()
	for acked := 2; acked <= 5; acked++ {
		s.wait(4 * time.Second)
		s.in(pkt{seq: 1, ack: acked})
	}
	s.wait(10 * time.Second)
	s.inState(Established)
}

func TestUserTimeoutReplacesTheCountOfKeepAliveProbes(t *testing.T) {
	s := established(t)
	s.conn.SetUserTimeout(20 * time.Second)
	s.outAfter(15*time.Second, pkt{seq: 0, ack: 1})
	s.outAfter(15*time.Second, pkt{flags: rstAck, seq: 1, ack: 1})
}

func TestMarksApplyToOneConnection(t *testing.T) {
	s := established(t)
	s.conn.SetMarks(Marks{TOS: 0x2b, TTL: 9})
	s.write("a")
	ip := s.oneFrame().NetworkLayer().(*layers.IPv4)
	assert.Equal(t, []uint8{0x28, 9}, []uint8{ip.TOS, ip.TTL})
	s.inFrame(s.udpFrame("to a closed port"))
	assert.EqualValues(t, 64, s.oneFrame().NetworkLayer().(*layers.IPv4).TTL)
}
