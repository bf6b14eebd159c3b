package defrag

import (
	"encoding/binary"
	"flag"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

const (
	headerLength = nic.HeaderLen + wire.IPv4Len
	maxPayload   = 0xffff - wire.IPv4Len
)

// A cut is the bytes [from, to) of packet id.
type cut struct {
	id, from, to int
	last         bool
}

func content(id, from, to int) []byte {
	b := make([]byte, to-from)
	for i := range b {
		b[i] = byte((id + from + i) % 251)
	}
	return b
}

func (t *Table) addCut(c cut, now time.Duration) wire.Ethernet {
	frame := append(make(wire.Ethernet, headerLength), content(c.id, c.from, c.to)...)
	packet, field := wire.IPv4(frame.Payload()), uint32(c.id<<16|c.from/8)
	packet.Put(netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2"), wire.ProtoUDP, len(packet))
	if !c.last {
		field |= 0x2000
	}
	binary.BigEndian.PutUint32(packet[4:], field)
	defer clear(frame) // a link reuses its frames
	return t.Add(frame, packet, now)
}

func requireWhole(t require.TestingT, whole wire.Ethernet, id, size int) {
	var ip layers.IPv4
	require.NotNil(t, whole)
	require.NoError(t, ip.DecodeFromBytes(whole.Payload(), gopacket.NilDecodeFeedback))
	require.True(t, ip.FragOffset == 0 && ip.Flags&layers.IPv4MoreFragments == 0 && wire.IPv4(ip.Contents).ChecksumOK())
	require.Equal(t, content(id, 0, size), ip.Payload)
}

func TestPacketsComeTogetherInAnyOrder(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		var cuts []cut
		var sizes, missing [3]int
		for id := range sizes {
			for _, units := range rapid.SliceOfN(rapid.IntRange(1, 185), 1, 40).Draw(t, "lengths") {
				cuts = append(cuts, cut{id, sizes[id], sizes[id] + 8*units, false})
				sizes[id], missing[id] = sizes[id]+8*units, missing[id]+1
			}
			rest := rapid.IntRange(1, 1480).Draw(t, "rest")
			cuts = append(cuts, cut{id, sizes[id], sizes[id] + rest, true})
			sizes[id], missing[id] = sizes[id]+rest, missing[id]+1
		}
		var table Table
		for _, c := range rapid.Permutation(cuts).Draw(t, "order") {
			whole := table.addCut(c, 0)
			missing[c.id]--
			if missing[c.id] == 0 {
				requireWhole(t, whole, c.id, sizes[c.id])
				continue
			}
			require.Nil(t, whole)
			if rapid.Bool().Draw(t, "twice") {
				require.Nil(t, table.addCut(c, 0))
			}
		}
		require.Zero(t, table.bytes+len(table.byKey)+table.byAge.Len())
	})
}

func TestAFragmentThatCannotBelongLosesItsPacket(t *testing.T) {
	var crowd []cut
	for i := range maxPieces + 1 {
		crowd = append(crowd, cut{1, 8 * i, 8*i + 8, false})
	}
	for name, cuts := range map[string][]cut{
		"overlaps the one before": {{1, 0, 16, false}, {1, 8, 24, true}},
		"overlaps the one after":  {{1, 8, 24, true}, {1, 0, 16, false}},
		"same start, longer":      {{1, 0, 8, false}, {1, 0, 16, false}},
		"two ends":                {{1, 8, 16, true}, {1, 16, 24, true}},
		"after the end":           {{1, 8, 16, true}, {1, 16, 24, false}},
		"an end before others":    {{1, 16, 24, false}, {1, 8, 16, true}},
		"empty":                   {{1, 0, 8, false}, {1, 8, 8, true}},
		"too long":                {{1, 0, 65512, false}, {1, 65512, maxPayload + 1, true}},
		"too many":                crowd,
	} {
		var table Table
		for _, c := range cuts {
			require.Nil(t, table.addCut(c, 0), name)
		}
		require.Zero(t, table.bytes+len(table.byKey), name)
	}
}

func TestTimeAndMemoryAreBounded(t *testing.T) {
	var table Table
	table.addCut(cut{1, 0, 8, false}, 0)
	table.addCut(cut{2, 0, 65512, false}, 1)
	require.Nil(t, table.addCut(cut{1, 8, 9, true}, lifetime))
	requireWhole(t, table.addCut(cut{2, 65512, maxPayload, true}, lifetime), 2, maxPayload)

	const flood = 5000
	for id := range flood {
		table.addCut(cut{10 + id, 0, 1480, false}, lifetime)
		require.Less(t, table.bytes, maxBytes+2000)
	}
	require.Nil(t, table.addCut(cut{10, 1480, 1481, true}, lifetime))
	requireWhole(t, table.addCut(cut{9 + flood, 1480, 1481, true}, lifetime), 9+flood, 1481)
}

func FuzzAdd(f *testing.F) {
	f.Add([]byte{0, 0, 16, 0, 1, 2, 5, 0})
	f.Add([]byte{1, 1, 9, 0, 0, 0, 16, 40, 2, 0, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		var table Table
		var now time.Duration
		for step := range slices.Chunk(script[:len(script)&^3], 4) {
			now += time.Duration(step[3]) * time.Second / 4
			c := cut{int(step[0] >> 1 & 3), 8 * int(step[1]), 8*int(step[1]) + int(step[2]), step[0]&1 != 0}
			if whole := table.addCut(c, now); whole != nil {
				requireWhole(t, whole, c.id, len(whole)-headerLength)
			}
			charged := 0
			for _, entry := range table.byKey {
				charged += entry.Value.(*partial).charge()
			}
			require.Equal(t, charged, table.bytes)
		}
	})
}

func FuzzAdd6(f *testing.F) {
	f.Add([]byte{0, 2, 1, 2, 2, 0})
	f.Add([]byte{2, 2, 0, 1, 2, 1, 0, 2, 1, 255, 255, 0})
	f.Fuzz(func(t *testing.T, program []byte) {
		var table Table
		for step := range slices.Chunk(program[:len(program)/3*3], 3) {
			from, id := 8*int(step[0])<<(step[2]>>5%6), int(step[2]>>1&3)
			frame := append(make(wire.Ethernet, nic.HeaderLen+wire.IPv6Len+wire.FragmentLen), content(id, from, from+8*int(step[1]))...)
			packet := wire.IPv6(frame.Payload())
			packet.Put(netip.MustParseAddr("2001:2::1"), netip.MustParseAddr("2001:2::2"), wire.ProtoFragment, len(packet))
			wire.Fragment{ID: uint32(id), Offset: from, More: step[2]&1 != 0}.Put(packet.Payload(), wire.ProtoUDP)
			chain, ok := packet.Walk()
			require.True(t, ok)
			if whole := table.Add6(frame, packet, chain, 0); whole != nil {
				var ip layers.IPv6
				require.NoError(t, ip.DecodeFromBytes(whole.Payload(), gopacket.NilDecodeFeedback))
				require.Equal(t, layers.IPProtocolUDP, ip.NextHeader)
				require.Equal(t, content(id, 0, int(ip.Length)), []byte(whole[nic.HeaderLen+wire.IPv6Len:]))
			}
		}
	})
}
