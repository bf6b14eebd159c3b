package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
)

func TestFullLinkDelaysButLosesNothing(t *testing.T) {
	s := established(t)
	s.linkFull = true
	s.write("abc")
	assert.Equal(t, Blocked, s.Output())
	s.wait(time.Second)
	s.linkFull = false
	s.out(pkt{seq: 1, ack: 1, data: "abc"})
	assert.Equal(t, Idle, s.Output())
	assert.Zero(t, s.Stats().Timeouts)
}

func TestConnectionOutlivesItsLink(t *testing.T) {
	s := established(t)
	s.Attach(nil, nic.Info{})
	s.write(filler(1000))
	s.silent()
	s.dropped(DropNoLink, 1)
	s.Attach(s, nic.Info{MAC: ourMAC, MTU: 640})
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: filler(600)})
}
