package tcpip

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
)

func TestKeepAliveFreesTheConnectionOfAVanishedPeer(t *testing.T) {
	s := established(t)
	for range 9 {
		s.outAfter(15*time.Second, pkt{seq: 0, ack: 1})
	}
	s.outAfter(15*time.Second, pkt{flags: rstAck, seq: 1, ack: 1})
	s.readUntil("", syscall.ETIMEDOUT)
	assert.Zero(t, s.Stats().Conns)
}

func TestAnswerRestartsKeepAlive(t *testing.T) {
	s := established(t)
	s.conn.SetKeepAlive(KeepAlive{Enable: true, Idle: 2 * time.Second, Interval: time.Minute, Count: 1})
	for range 3 {
		s.outAfter(2*time.Second, pkt{seq: 0, ack: 1})
		s.in(pkt{seq: 1, ack: 1})
	}
	s.conn.SetKeepAlive(KeepAlive{})
	s.wait(24 * time.Hour)
	s.silent()
}

func TestKeepAliveResumesAfterALongBackoff(t *testing.T) {
	s := established(t)
	s.write("a")
	s.wait(2 * time.Minute)
	s.frames()
	s.in(pkt{seq: 1, ack: 2})
	s.outAfter(15*time.Second, pkt{seq: 1, ack: 1})
}

func TestKeepAliveOfZeroDoesNotEndALiveConnection(t *testing.T) {
	s := established(t)
	s.conn.SetKeepAlive(KeepAlive{Enable: true})
	s.outAfter(time.Second, pkt{seq: 0, ack: 1})
}

func TestKeepAlivesThatCrossAreBothAnswered(t *testing.T) {
	p := newPair(t, nic.Info{MTU: 1500})
	client, server := p.connect(p.listen(1)[0])
	for range 3 * DefaultKeepAlive.Count {
		p.advance(DefaultKeepAlive.Idle + time.Second)
		p.settle()
	}
	assert.NoError(t, client.Err())
	assert.NoError(t, server.Err())
}
