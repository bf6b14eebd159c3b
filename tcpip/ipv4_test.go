package tcpip

import (
	"encoding/binary"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

func TestPacketsThatAreDropped(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*layers.IPv4)
		want   DropReason
	}{
		"another host's":   {func(ip *layers.IPv4) { ip.DstIP = gatewayAddr.AsSlice() }, DropNotForUs},
		"from our address": {func(ip *layers.IPv4) { ip.SrcIP = ourAddr.AsSlice() }, DropMalformed},
		"from a group":     {func(ip *layers.IPv4) { ip.SrcIP = []byte{224, 0, 0, 1} }, DropNoRoute},
		"version 6":        {func(ip *layers.IPv4) { ip.Version = 6 }, DropMalformed},
		"source route": {func(ip *layers.IPv4) {
			ip.Options = []layers.IPv4Option{{OptionType: 131, OptionLength: 4, OptionData: []byte{4, 0}}}
		}, DropUnsupported},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			ip := s.ipToUs(layers.IPProtocolICMPv4)
			c.change(ip)
			s.inFrame(s.ipFrame(ip, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0)}))
			s.silent()
			s.dropped(c.want, 1)
		})
	}
}

func TestCorruptOrCutFramesAreDropped(t *testing.T) {
	s := established(t)
	frame := s.tcpFrame(pkt{seq: 1, ack: 1, data: "some payload"})
	for i := range frame {
		s.inFrame(frame[:i])
		if isSourceMAC := i >= 6 && i < 12; !isSourceMAC {
			frame[i] ^= 0x10
			s.Input([]nic.Frame{{Data: frame}, {Data: frame, Checksum: nic.ChecksumMaybeUnfinished}})
			frame[i] ^= 0x10
		}
	}
	s.silent()
	s.inFrame(append(frame, "link padding"...))
	s.read("some payload")
}

func TestUnfinishedChecksumIsTakenOnlyWhereTheLinkSaysSo(t *testing.T) {
	for state, want := range map[nic.ChecksumState]string{
		nic.ChecksumUnknown: "", nic.ChecksumMaybeUnfinished: "payload", nic.ChecksumGood: "payload",
	} {
		s := established(t)
		frame := s.tcpFrame(pkt{seq: 1, ack: 1, data: "payload"})
		segment := frame[transportStart:]
		binary.BigEndian.PutUint16(segment[wire.TCPChecksumOffset:], wire.PseudoSum(peerAddr, ourAddr, wire.ProtoTCP, len(segment)))
		s.Input([]nic.Frame{{Data: frame, Checksum: state}})
		s.read(want)
	}
}

// RFC 1122 section 3.2.2.5.
func TestMalformedOptionDrawsAParameterProblem(t *testing.T) {
	s := newScript(t)
	header := s.ipToUs(layers.IPProtocolUDP)
	header.Options = []layers.IPv4Option{{OptionType: 1}, {OptionType: 158, OptionLength: 3, OptionData: []byte{0}}}
	frame := s.ipFrame(header, gopacket.Payload("12345678"))
	frame[transportStart+2] = 0
	wire.IPv4(frame[nic.HeaderLen:]).SetTTL(64) // for the checksum
	s.inFrame(frame)
	assert.EqualValues(t, 21<<8, s.outICMP(layers.ICMPv4TypeParameterProblem, 0).Id)
}

func TestALeasedMTULimitsIPv4(t *testing.T) {
	for mtu, mss := range map[int]int{0: 1460, 575: 1460, 1400: 1360, 9000: 1460} {
		s := newScript(t)
		s.SetLeasedMTU(mtu)
		s.dial()
		assert.Equal(t, mss, s.out(pkt{flags: syn}).mss, mtu)
	}
}
