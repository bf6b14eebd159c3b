package tcpip

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip/internal/ip"
)

// twoSiblings returns scripts for two stacks that share an address.
func twoSiblings(t *testing.T) (a, b *script, deliver func()) {
	host := &simHost{owners: map[Flow]int{}}
	scripts := []*script{newScript(t), newScript(t)}
	for index, s := range scripts {
		host.queues = append(host.queues, &simQueue{Stack: s.Stack, host: host, index: index})
		setSiblings(s.Stack, host.queues[index])
	}
	return scripts[0], scripts[1], func() {
		for _, q := range host.queues {
			q.InputPassed(q.passed)
			q.passed = nil
		}
	}
}

func TestDialOpensWhenItsAnswersLandOnAnotherQueue(t *testing.T) {
	a, b, deliver := twoSiblings(t)
	a.manualARP = true
	a.dial()
	a.frames()
	b.inARP(layers.ARPReply, peerMAC, peerAddr, ourAddr)
	deliver()
	a.out(pkt{flags: syn})
	b.inFrame(a.tcpFrame(pkt{flags: synAck, ack: 1}))
	deliver()
	b.silent()
	a.inState(Established)
}

func TestOneSiblingAnswersARP(t *testing.T) {
	a, b, deliver := twoSiblings(t)
	a.manualARP, b.manualARP = true, true
	a.inARP(layers.ARPRequest, peerMAC, peerAddr, ourAddr)
	deliver()
	a.oneFrame()
	b.silent()
	assert.Contains(t, neighboursOf(b.Stack), peerAddr)
}

func TestDatagramGoesToTheSiblingThatOwnsItsPort(t *testing.T) {
	a, b, deliver := twoSiblings(t)
	_, in := a.bindUDP(netip.AddrPort{})
	b.inFrame(b.udpFrame("hi"))
	deliver()
	b.silent()
	assert.Equal(t, inbox{"198.18.0.2:5000 hi"}, *in)
}

func TestSiblingsDrawDifferentPorts(t *testing.T) {
	a, b, _ := twoSiblings(t)
	a.dial()
	a.conn.Abort()
	b.dial()
	assert.NotEqual(t, a.port, b.port)
}

func TestOnlyTheLastSiblingToLeaveAGroupSaysSo(t *testing.T) {
	const left = "224.0.0.22: 3 239.129.2.3"
	a, b, _ := twoSiblings(t)
	join := func(s *script) *UDPSocket {
		u, err := s.BindUDP(wildcard(0), netip.AddrPort{}, new(inbox))
		require.NoError(t, err)
		require.NoError(t, u.Join(group4))
		assert.Len(t, s.reportsWithin(time.Minute), ip.ReportRepeats)
		return u
	}
	first, last := join(a), join(b)
	first.Close()
	assert.Empty(t, a.reportsWithin(time.Minute))
	last.Close()
	assert.Equal(t, []string{left}, b.reportsWithin(0))
	join(a)
	assert.Empty(t, b.reportsWithin(time.Minute), "the repeat would undo that")
}
