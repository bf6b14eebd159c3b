//go:build linux

package main

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/bench/internal/reply"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

var (
	ownMAC, peerMAC = net.HardwareAddr{2, 0, 0, 0, 0, 2}, net.HardwareAddr{2, 0, 0, 0, 0, 1}
	ownIP, peerIP   = net.IP{198, 18, 0, 2}, net.IP{198, 18, 0, 1}
)

const request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"

type staged struct {
	data    []byte
	offload nic.Offload
}

// A recorder is a sink with room for any number of frames, or none if it is full.
type recorder struct {
	frames []staged
	full   bool
}

func (r *recorder) Stage(size int, offload nic.Offload) []byte {
	if r.full {
		return nil
	}
	data := slices.Repeat([]byte{0xa5}, size) // a link's buffers are not cleared
	r.frames = append(r.frames, staged{data, offload})
	return data
}

func responderOn(checksum bool) *responder {
	return newResponder(netip.AddrFrom4([4]byte(ownIP)), nic.Info{MAC: nic.MAC(ownMAC), MTU: 1500, Checksum: checksum})
}

func answers(checksum bool, frame []byte) []staged {
	var out recorder
	responderOn(checksum).answer(&out, frame)
	return out.frames
}

// encode pads short frames, as a wire does.
func encode(t testing.TB, all ...gopacket.SerializableLayer) []byte {
	b := gopacket.NewSerializeBuffer()
	require.NoError(t, gopacket.SerializeLayers(b, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...))
	return b.Bytes()
}

func segment(t testing.TB, tcp layers.TCP, payload string) []byte {
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: peerIP, DstIP: ownIP}
	tcp.SrcPort, tcp.DstPort = 40000, 80
	require.NoError(t, tcp.SetNetworkLayerForChecksum(ip))
	return encode(t, &layers.Ethernet{SrcMAC: peerMAC, DstMAC: ownMAC, EthernetType: layers.EthernetTypeIPv4}, ip, &tcp, gopacket.Payload(payload))
}

func whoHas(t testing.TB, target net.IP) []byte {
	return encode(t, &layers.Ethernet{SrcMAC: peerMAC, DstMAC: layers.EthernetBroadcast, EthernetType: layers.EthernetTypeARP}, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: peerMAC, SourceProtAddress: peerIP, DstHwAddress: make([]byte, 6), DstProtAddress: target,
	})
}

func decodeOnly(t *testing.T, frames []staged) gopacket.Packet {
	t.Helper()
	require.Len(t, frames, 1)
	data, offload := frames[0].data, frames[0].offload
	if offload != (nic.Offload{}) {
		wire.Finish(data[offload.ChecksumStart:], int(offload.ChecksumOffset))
	}
	packet := gopacket.NewPacket(data, layers.LayerTypeEthernet, gopacket.Default)
	require.Nil(t, packet.ErrorLayer())
	ethernet := packet.LinkLayer().(*layers.Ethernet)
	assert.Equal(t, []net.HardwareAddr{ownMAC, peerMAC}, []net.HardwareAddr{ethernet.SrcMAC, ethernet.DstMAC})
	return packet
}

// decodeTCP also checks the addresses, the ports and both checksums.
func decodeTCP(t *testing.T, frames []staged) *layers.TCP {
	t.Helper()
	packet := decodeOnly(t, frames)
	ip, tcp := packet.NetworkLayer().(*layers.IPv4), packet.TransportLayer().(*layers.TCP)
	assert.Equal(t, []net.IP{ownIP, peerIP}, []net.IP{ip.SrcIP, ip.DstIP})
	assert.Equal(t, []layers.TCPPort{80, 40000}, []layers.TCPPort{tcp.SrcPort, tcp.DstPort})
	require.NoError(t, tcp.SetNetworkLayerForChecksum(ip))
	assert.Equal(t, encode(t, ip, tcp, gopacket.Payload(tcp.Payload)), packet.Data()[nic.HeaderLen:])
	return tcp
}

func TestAConnectionFromFirstToLast(t *testing.T) {
	for _, checksum := range []bool{false, true} {
		const start = 1<<32 - 5 // the request wraps the numbers
		open := decodeTCP(t, answers(checksum, segment(t, layers.TCP{SYN: true, Seq: start}, "")))
		assert.True(t, open.SYN && open.ACK)
		assert.EqualValues(t, start+1, open.Ack)
		assert.Equal(t, []layers.TCPOption{{OptionType: layers.TCPOptionKindMSS, OptionLength: 4, OptionData: []byte{1460 >> 8, 1460 & 0xff}}}, open.Options)

		next := layers.TCP{ACK: true, Seq: open.Ack, Ack: open.Seq + 1}
		assert.Empty(t, answers(checksum, segment(t, next, "")), "padding is no request")
		for range 2 {
			got := decodeTCP(t, answers(checksum, segment(t, next, request)))
			assert.True(t, got.ACK && !got.SYN && !got.RST && !got.FIN)
			assert.Equal(t, []uint32{next.Ack, next.Seq + uint32(len(request))}, []uint32{got.Seq, got.Ack})
			assert.Equal(t, reply.Right, reply.Judge(got.Payload))
			next.Seq, next.Ack = got.Ack, got.Seq+uint32(len(got.Payload))
		}

		next.FIN = true
		end := decodeTCP(t, answers(checksum, segment(t, next, "")))
		assert.True(t, end.RST)
		assert.Equal(t, next.Ack, end.Seq)
		assert.Empty(t, answers(checksum, segment(t, layers.TCP{RST: true}, request)))
	}
}

func TestARPIsAnsweredForItsOwnAddress(t *testing.T) {
	arp := decodeOnly(t, answers(true, whoHas(t, ownIP))).Layer(layers.LayerTypeARP).(*layers.ARP)
	assert.EqualValues(t, layers.ARPReply, arp.Operation)
	assert.Equal(t, [][]byte{ownMAC, ownIP, peerMAC, peerIP}, [][]byte{arp.SourceHwAddress, arp.SourceProtAddress, arp.DstHwAddress, arp.DstProtAddress})
	assert.Empty(t, answers(true, whoHas(t, net.IP{198, 18, 0, 3})))
}

func TestAFrameThatIsCutShortGetsNoAnswer(t *testing.T) {
	whole := segment(t, layers.TCP{ACK: true}, request)
	for n := range whole {
		assert.Empty(t, answers(false, whole[:n:n]), n)
	}
}

func TestAFullQueueLosesTheAnswer(t *testing.T) {
	for _, frame := range [][]byte{whoHas(t, ownIP), segment(t, layers.TCP{SYN: true}, "")} {
		assert.NotPanics(t, func() { responderOn(false).answer(&recorder{full: true}, frame) })
	}
}
