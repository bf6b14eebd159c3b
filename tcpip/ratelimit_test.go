package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestResetsAreSentAtALimitedRate(t *testing.T) {
	s := newScript(t)
	stray := s.tcpFrame(pkt{seq: 1, ack: 1})
	s.inFrame(stray)
	s.frames()
	answers := func() int {
		for s.staged = nil; len(s.staged) <= resetBurst; {
			before := len(s.staged)
			if s.inFrame(stray); len(s.staged) == before {
				break
			}
		}
		return len(s.staged)
	}
	assert.Equal(t, resetBurst-1, answers())
	s.Advance(s.clock.Now().Add(10 * time.Millisecond))
	assert.Equal(t, 100, answers())
}

// RFC 5961 sections 5.2 and 7.
func TestDataWithAWildAckIsChallengedSparingly(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 5000, data: "a"})
	s.out(pkt{seq: 1, ack: 1})
	s.in(pkt{seq: 1, ack: 5000, data: "a"})
	s.silent()
}
