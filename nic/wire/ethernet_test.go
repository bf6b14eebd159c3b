package wire

import (
	"net/netip"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

func FuzzEthernet(f *testing.F) {
	addWithEveryCut(f, []byte("dstMACsrcMAC\x08\x06body"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var want layers.Ethernet
		frame, ok := ViewEthernet(b)
		require.Equal(t, decodes(&want, b), ok)
		if !ok || want.EthernetType == layers.EthernetTypeLLC {
			return
		}
		require.Equal(t, nic.MAC(want.DstMAC), frame.Dst())
		require.Equal(t, nic.MAC(want.SrcMAC), frame.Src())
		require.EqualValues(t, want.EthernetType, frame.Type())
		require.Equal(t, want.Payload, frame.Payload())

		again := make(Ethernet, nic.HeaderLen)
		again.Put(frame.Dst(), frame.Src(), frame.Type())
		require.Equal(t, frame[:nic.HeaderLen], again)
	})
}

func FuzzARP(f *testing.F) {
	for operation := range uint16(4) {
		addWithEveryCut(f, encode(f, &layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
			SourceHwAddress: []byte("srcMAC"), SourceProtAddress: src.AsSlice(), DstHwAddress: []byte("dstMAC"), DstProtAddress: dst.AsSlice(),
		}))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var want layers.ARP
		m, ok := ParseARP(b)
		// gopacket keeps only the low byte of the hardware type.
		require.Equal(t, decodes(&want, b) && b[0] == 0 && want.AddrType == layers.LinkTypeEthernet &&
			want.Protocol == layers.EthernetTypeIPv4 && want.HwAddressSize == 6 && want.ProtAddressSize == 4 &&
			(want.Operation == layers.ARPRequest || want.Operation == layers.ARPReply), ok)
		if !ok {
			return
		}
		require.Equal(t, ARP{
			Reply: want.Operation == layers.ARPReply, SenderMAC: nic.MAC(want.SourceHwAddress), TargetMAC: nic.MAC(want.DstHwAddress),
			Sender: netip.AddrFrom4([4]byte(want.SourceProtAddress)), Target: netip.AddrFrom4([4]byte(want.DstProtAddress)),
		}, m)

		again := make([]byte, ARPLen)
		m.Put(again)
		require.Equal(t, b[:ARPLen], again)
	})
}
