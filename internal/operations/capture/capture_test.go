package capture

import (
	"bytes"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/wire"
)

var (
	mac        = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	near4      = netip.MustParseAddr("198.18.0.1")
	far4       = netip.MustParseAddr("198.18.0.2")
	near6      = netip.MustParseAddr("2001:2::1")
	far6       = netip.MustParseAddr("2001:2::2")
	payload    = []byte("an odd length")
	serialized = gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
)

// packet has gopacket build a frame from port 1000 to port 80, and returns where its checksum is.
func packet(t testing.TB, src, dst netip.Addr, proto layers.IPProtocol) (frame []byte, field int) {
	ethernet := &layers.Ethernet{SrcMAC: mac, DstMAC: mac, EthernetType: layers.EthernetTypeIPv6}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, SrcIP: src.AsSlice(), DstIP: dst.AsSlice(), NextHeader: proto}
	field = 14 + ipv6Len
	if src.Is4() {
		ethernet.EthernetType, ip, field = layers.EthernetTypeIPv4, &layers.IPv4{Version: 4, SrcIP: src.AsSlice(), DstIP: dst.AsSlice(), Protocol: proto}, 14+ipv4Len
	}
	var transport interface {
		gopacket.SerializableLayer
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	} = &layers.UDP{SrcPort: 1000, DstPort: 80}
	if field += 6; proto == layers.IPProtocolTCP {
		transport, field = &layers.TCP{SrcPort: 1000, DstPort: 80}, field+10
	}
	require.NoError(t, transport.SetNetworkLayerForChecksum(ip))
	buffer := gopacket.NewSerializeBuffer()
	require.NoError(t, gopacket.SerializeLayers(buffer, serialized, ethernet, ip, transport, gopacket.Payload(payload)))
	return buffer.Bytes(), field
}

func take(t testing.TB, r *Recorder) (packets []Packet) {
	batch, _ := r.Take()
	for p, err := range Packets(slices.Clone(batch)) {
		require.NoError(t, err)
		packets = append(packets, p)
	}
	return packets
}

func TestFilter(t *testing.T) {
	tcp4, _ := packet(t, near4, far4, layers.IPProtocolTCP)
	udp6, _ := packet(t, near6, far6, layers.IPProtocolUDP)
	laterFragment := slices.Clone(tcp4)
	laterFragment[14+7] = 1
	extended := func(kind byte, header ...byte) []byte {
		frame := slices.Insert(slices.Clone(udp6), 14+ipv6Len, header...)
		frame[14+6], frame[14+5] = kind, frame[14+5]+byte(len(header))
		return frame
	}
	frames := map[string][]byte{
		"tcp4": tcp4, "udp6": udp6, "fragment4": laterFragment, "runt": tcp4[:9],
		"options6":  extended(protoDestination, protoUDP, 0, 1, 4, 0, 0, 0, 0),
		"first6":    extended(protoFragment, protoUDP, 0, 0, 1, 0, 0, 0, 0),
		"fragment6": extended(protoFragment, protoUDP, 0, 0, 8, 0, 0, 0, 0),
		"arp":       slices.Concat(tcp4[:12], []byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 1}, mac, near4.AsSlice(), mac, far4.AsSlice()),
	}
	for filter, want := range map[Filter][]string{
		{}:                                  {"tcp4", "udp6", "fragment4", "runt", "options6", "first6", "fragment6", "arp"},
		{Port: 80}:                          {"tcp4", "udp6", "options6", "first6"},
		{Port: 1000}:                        {"tcp4", "udp6", "options6", "first6"},
		{Port: 81}:                          nil,
		{Host: netip.PrefixFrom(near4, 32)}: {"tcp4", "fragment4", "arp"},
		{Host: netip.PrefixFrom(far6, 128)}: {"udp6", "options6", "first6", "fragment6"},
		{netip.PrefixFrom(far4, 32), 80}:    {"tcp4"},
		{Host: netip.PrefixFrom(far4.Next(), 32)}: nil,
	} {
		var got []string
		for name, frame := range frames {
			if filter.takes(frame) {
				got = append(got, name)
			}
		}
		assert.ElementsMatch(t, want, got, "%+v", filter)
	}
}

func TestOnlyChecksumsLeftToOffloadAreFilledIn(t *testing.T) {
	for src, dst := range map[netip.Addr]netip.Addr{near4: far4, near6: far6} {
		for proto, header := range map[layers.IPProtocol]int{layers.IPProtocolTCP: 20, layers.IPProtocolUDP: 8} {
			right, field := packet(t, src, dst, proto)
			unfinished, wrong := slices.Clone(right), slices.Clone(right)
			be.PutUint16(unfinished[field:], wire.PseudoSum(src, dst, wire.Protocol(proto), header+len(payload)))
			wrong[field]++

			r := NewRecorder(Options{})
			r.Record(unfinished[:len(right)-5], unfinished[len(right)-5:], Offloaded|Outgoing)
			r.Record(right, nil, Offloaded)
			r.Record(wrong, nil, Offloaded)
			r.Record(unfinished, nil, 0)
			got := take(t, r)
			require.Len(t, got, 4)
			for i, want := range [][]byte{right, right, wrong, unfinished} {
				assert.Equal(t, want, got[i].Data, "%v %v %d", src, proto, i)
				assert.Equal(t, i == 0, got[i].Outgoing)
			}
		}
	}
}

func TestSnapLengthCutsHeadOrTail(t *testing.T) {
	for snap, want := range map[uint32]string{2: "he", 4: "head", 6: "headta", 9: "headtail"} {
		r := NewRecorder(Options{SnapLength: snap})
		r.Record([]byte("head"), []byte("tail"), 0)
		got := take(t, r)[0]
		assert.Equal(t, want, string(got.Data))
		assert.Equal(t, 8, got.Length)
	}
}

func TestCountEndsTheRecording(t *testing.T) {
	r := NewRecorder(Options{Count: 2})
	for range 5 {
		r.Record(payload, nil, 0)
	}
	batch, complete := r.Take()
	assert.Equal(t, 2, bytes.Count(batch, payload))
	assert.True(t, complete)
	assert.Zero(t, r.Dropped())
}

func TestAnAbsentReaderCostsDropsAndNoMemory(t *testing.T) {
	const offered = 100
	r, frame := NewRecorder(Options{}), make([]byte, 1<<16)
	assert.Zero(t, testing.AllocsPerRun(offered-1, func() { r.Record(frame, nil, 0) }))
	assert.Positive(t, r.Dropped())
	assert.EqualValues(t, offered, len(take(t, r))+int(r.Dropped()))
	r.Record(frame, nil, 0)
	assert.Len(t, take(t, r), 1)
}

func TestARecorderLeavesTheHeapAlone(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := NewRecorder(Options{})
	defer r.Close()
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(MaxBatch))
}

func TestAClosedRecorderKeepsNothing(t *testing.T) {
	r := NewRecorder(Options{})
	r.Record(payload, nil, 0)
	r.Close()
	r.Close()
	r.Record(payload, nil, 0)
	batch, complete := r.Take()
	assert.Empty(t, batch)
	assert.True(t, complete)
}

func FuzzFrame(f *testing.F) {
	for _, src := range []netip.Addr{near4, near6} {
		frame, _ := packet(f, src, src, layers.IPProtocolTCP)
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		filter, finished := Filter{Port: 80}, slices.Clone(frame)
		finishChecksum(finished)
		assert.Equal(t, filter.takes(frame), filter.takes(finished))
	})
}

func FuzzPackets(f *testing.F) {
	r := NewRecorder(Options{})
	r.Record(payload, nil, Offloaded)
	batch, _ := r.Take()
	f.Add(batch)
	f.Add(batch[:len(batch)-1])
	f.Fuzz(func(t *testing.T, batch []byte) {
		used := 0
		for p, err := range Packets(batch) {
			if err != nil {
				return
			}
			used += recordHeaderLen + len(p.Data)
			assert.LessOrEqual(t, len(p.Data), p.Length)
		}
		assert.Len(t, batch, used)
	})
}
