package tcpip

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/wire"
)

// An inbox notes what a UDP socket is handed.
type inbox []string

func (in *inbox) Datagram(from netip.AddrPort, payload []byte) {
	*in = append(*in, fmt.Sprintf("%v %s", from, payload))
}

func (in *inbox) Refused(err syscall.Errno) { *in = append(*in, err.Error()) }

func (s *script) bindUDP(remote netip.AddrPort) (*UDPSocket, *inbox) {
	in := new(inbox)
	u, err := s.BindUDP(wildcard(s.port), remote, in)
	require.NoError(s.t, err)
	return u, in
}

func (s *script) udpFrame(payload string) []byte {
	if s.peer.Addr().Is6() {
		return s.datagramTo(ourIP6, payload)
	}
	return s.datagramTo(ourAddr, payload)
}

func (s *script) datagramTo(dst netip.Addr, payload string) []byte {
	udp := &layers.UDP{SrcPort: layers.UDPPort(s.peer.Port()), DstPort: layers.UDPPort(s.port)}
	if dst.Is6() {
		return s.frameOf(ip6(s.peer.Addr(), dst, layers.IPProtocolUDP), udp, gopacket.Payload(payload))
	}
	ip := s.ipToUs(layers.IPProtocolUDP)
	ip.DstIP = dst.AsSlice()
	return s.frameOf(ip, udp, gopacket.Payload(payload))
}

func TestUDPReceives(t *testing.T) {
	s := newScript(t)
	u, in := s.bindUDP(netip.AddrPort{})
	s.inFrame(s.udpFrame(""))
	frame := s.udpFrame("abc")
	frame[transportStart+wire.UDPLen] = 'X'
	s.inFrame(frame)
	s.dropped(DropChecksum, 1)
	clear(frame[transportStart+wire.UDPChecksumOffset:][:2])
	s.inFrame(frame)
	s.peer = netip.MustParseAddrPort("198.18.255.255:5000")
	s.inFrame(s.udpFrame("from a broadcast address"))
	assert.Equal(t, inbox{"198.18.0.2:5000 ", "198.18.0.2:5000 Xbc"}, *in)

	u.Close()
	s.inFrame(frame)
	s.outICMP(unreachable, layers.ICMPv4CodePort)
}

func TestUDPSends(t *testing.T) {
	s := newScript(t)
	u, _ := s.bindUDP(netip.AddrPort{})
	require.NoError(t, u.Send(streamAt(0, 1472), s.peer))
	udp := s.oneFrame().TransportLayer().(*layers.UDP)
	assert.Equal(t, "80->5000", udp.TransportFlow().String())
	assert.Equal(t, streamAt(0, 1472), udp.Payload)

	assert.ErrorIs(t, u.Send(streamAt(0, 65508), s.peer), syscall.EMSGSIZE)
	assert.ErrorIs(t, u.Send(nil, netip.AddrPortFrom(peerAddr, 0)), syscall.EINVAL)
	s.linkFull = true
	assert.ErrorIs(t, u.Send(nil, s.peer), ErrWouldBlock)
}

func TestConnectedUDPHearsOnlyItsPeer(t *testing.T) {
	s := newScript(t)
	u, in := s.bindUDP(s.peer)
	require.NoError(t, u.Send([]byte("x"), s.peer))
	s.inICMP(unreachable, layers.ICMPv4CodePort, 0, quoteOf(s.oneFrame()))
	s.inFrame(s.udpFrame("peer"))
	s.from(5001)
	s.inFrame(s.udpFrame("stranger"))
	assert.Equal(t, inbox{"connection refused", "198.18.0.2:5000 peer"}, *in)
}

func TestUDPToItself(t *testing.T) {
	s := newScript(t)
	u, in := s.bindUDP(netip.AddrPort{})
	require.NoError(t, u.Send([]byte("me"), netip.AddrPortFrom(ourAddr, 80)))
	s.silent()
	assert.Equal(t, inbox{"198.18.0.1:80 me"}, *in)
}

func TestSendOptionsReachTheHeaderOfOneDatagram(t *testing.T) {
	s := newScript(t)
	u, _ := s.bindUDP(netip.AddrPort{})
	options := SendOptions{Marks: Marks{TOS: 0x29, TTL: 5, RoutersMayFragment: true}}
	require.NoError(t, u.SendWith(streamAt(0, 2000), s.peer, &options))
	require.NoError(t, u.SendWith(nil, s.peer, &options))
	require.NoError(t, u.Send(nil, s.peer))
	var headers []string
	for _, frame := range s.frames() {
		ip := frame.NetworkLayer().(*layers.IPv4)
		headers = append(headers, fmt.Sprintf("%#x %d %v", ip.TOS, ip.TTL, ip.Flags))
	}
	assert.Equal(t, []string{"0x29 5 MF", "0x29 5 ", "0x29 5 ", "0x0 64 DF"}, headers)
}

func TestProbesOfThePathMTUIgnoreWhatRoutersSaid(t *testing.T) {
	s := newScript(t)
	u, _ := s.bindUDP(netip.AddrPort{})
	s.ip.LowerPathMTU(s.peer.Addr(), 1000)
	assert.ErrorIs(t, u.SendWith(streamAt(0, 1200), s.peer, &SendOptions{Limit: PathMTU}), syscall.EMSGSIZE)
	assert.ErrorIs(t, u.SendWith(streamAt(0, 1473), s.peer, &SendOptions{Limit: LinkMTU}), syscall.EMSGSIZE)
	require.NoError(t, u.SendWith(streamAt(0, 1200), s.peer, &SendOptions{Limit: LinkMTU}))
	assert.Len(t, s.oneFrame().TransportLayer().LayerPayload(), 1200)
}
