package tcpip

import "testing"

func TestClosedPortResets(t *testing.T) {
	s := newScript(t)
	s.in(pkt{flags: syn, data: "abc"})
	s.out(pkt{flags: rstAck, ack: 4})
	s.in(pkt{seq: 1, ack: 77})
	s.out(pkt{flags: rst, seq: 77})
}

func TestResetForNoConnectionIsNeverAnswered(t *testing.T) {
	for _, s := range []*script{newScript(t), listening(t)} {
		s.in(pkt{flags: rst}, pkt{flags: rstAck, ack: 5}, pkt{flags: rst | syn})
		s.silent()
		s.dropped(DropNoSocket, 3)
	}
}

func TestRestartedServerResetsOldConnectionAndTakesTheNext(t *testing.T) {
	s := listening(t)
	s.in(pkt{seq: 700, ack: 300, data: "old"})
	s.out(pkt{flags: rst, seq: 300})
	s.handshake(pkt{})
}
