package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic/driver"
)

func (s *script) setMTU(mtu int) {
	info := *s.ip.Link.Info()
	info.MTU = mtu
	s.SetLinkState(driver.State{Info: info})
}

func TestSegmentsFollowTheMTUUpToThePeersMSS(t *testing.T) {
	s := establishedBy(t, pkt{mss: 1460})
	assert.Equal(t, []int{1460}, s.nextSizes())
	s.setMTU(1040)
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: filler(1000)})
	s.in(pkt{seq: 1, ack: 1461})
	s.setMTU(9000)
	s.write(filler(2000))
	assert.Equal(t, []int{1460, 540}, s.sizes())
}

func TestAnMTUTooLowForIPv6HoldsNothingUp(t *testing.T) {
	s := overIPv6(t)
	s.listen()
	s.handshake(pkt{mss: 1440})
	s.setMTU(68)
	s.write(filler(100))
	s.silent()
	assert.NotZero(t, s.Stats().Drops[DropNoLink])
	s.setMTU(1500)
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: filler(100)})
}
