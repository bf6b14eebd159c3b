package tcpip

import (
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip/internal/ip"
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

// On the host's addresses, the kernel may name the link's lower MTU before the stack has heard of the change.
func TestAHigherMTUEndsWhatThePathsHaveTaught(t *testing.T) {
	s := establishedBy(t, pkt{mss: 1460})
	s.write(filler(1460))
	s.inICMP(unreachable, layers.ICMPv4CodeFragmentationNeeded, 1300, quoteOf(s.oneFrame()))
	assert.Equal(t, []int{1260, 200}, s.sizes())
	s.in(pkt{seq: 1, ack: 1461})
	s.ip.LowerPathMTU(farAddr, 1300)
	s.setMTU(1300)
	s.setMTU(1500)
	assert.Equal(t, []int{1460}, s.nextSizes())
	assert.Equal(t, 1480, s.ip.DatagramRoom(&ip.Path{Remote: farAddr}))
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
