package tcpip

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/recovery"
)

// RFC 2018 section 5.
func TestTimeoutResendsOnlyTheHoles(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	s.acks(0, 3, 10, 1, 2)
	s.runUntil(time.Minute, func() bool { return s.Stats().Timeouts > 0 })
	s.frames()
	s.acks(2)
	s.out(full(2, 2)...)
}

// RFC 2018 section 8.
func TestRenegedDataIsSentAgain(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 4)
	s.acks(0, 1, 5)
	s.out(full(0, 0)...)
	s.acks(1)
	s.outAfter(recovery.MinRenegeWait, full(1, 1)...)
	s.acks(2)
	s.out(full(2, 3)...)
}

func TestImpossibleBlocksAreIgnored(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	s.acks(0, 5, 11, 8, 2, 0, 10, -3, 4)
	s.silent()
	assert.Equal(t, 10_000, s.conn.snd.Flight().InFlight(s.conn.mss()))
}

// Whatever the ACKs say, the sums hold and an honest ACK of everything ends the matter.
func TestScoreboardSurvivesErraticAcks(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount/4; seed++ {
		r, s := rand.New(rand.NewPCG(seed, 0)), withSACK(t, time.Duration(seed%3)*5*time.Millisecond)
		s.Attach(nil, *s.ip.Link.Info())
		snd := &s.conn.snd
		place := func() int {
			return snd.Flight().Una().Since(s.iss) + r.IntN(snd.Flight().Max().Since(snd.Flight().Una())+200) - 100
		}
		for range 200 {
			_, _ = s.conn.Write(make([]byte, r.IntN(oneOf(r, 1, 100, 5000))))
			p := pkt{seq: 1, ack: snd.Flight().Una().Since(s.iss), window: oneOf(r, 0, 0, 0, 0, 0, 0, 3000, shut)}
			if r.IntN(4) == 0 {
				p.ack = place()
			}
			for range r.IntN(4) {
				start := place()
				p.sack = append(p.sack, start, start+r.IntN(3000))
			}
			s.in(p)
			s.wait(oneOf(r, 0, 0, time.Millisecond, 30*time.Millisecond, time.Second))
		}
		for range 1000 {
			if s.flush(); snd.Queue().Len() > 0 {
				s.in(pkt{seq: 1, ack: snd.Flight().Max().Since(s.iss)})
				s.wait(10 * time.Millisecond)
			}
		}
		assert.Zero(t, snd.Queue().Len(), "seed %d", seed)
		assert.NoError(t, s.conn.Err(), "seed %d", seed)
		assert.True(t, private(s.conn.snd.Flight(), "board").IsNil(), "seed %d", seed)
	}
}

func TestScoreboardIsBounded(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	for at := 2; at < 2*recovery.MaxSpans; at += 2 {
		s.in(pkt{seq: 1, ack: 1, sack: []int{at, at + 1}})
	}
	assert.Equal(t, recovery.MaxSpans, private(s.conn.snd.Flight(), "board.spans").Len())
	s.Attach(nil, *s.ip.Link.Info())
	s.write(filler(5000))
	s.wait(time.Second)
	s.in(pkt{seq: 1, ack: s.conn.snd.Flight().Max().Since(s.iss)})
	assert.True(t, private(s.conn.snd.Flight(), "board").IsNil())
}
