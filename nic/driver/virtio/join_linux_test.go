package virtio

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

func TestOnlyDatagramsThatMayBeJoinedAre(t *testing.T) {
	if !cutsDatagrams() {
		t.Skip("the kernel is older than Linux 6.2")
	}
	const start, payload = nic.HeaderLen + wire.IPv4Len, 1000
	from, to := netip.MustParseAddr("198.18.0.2"), netip.MustParseAddr("198.18.0.1")
	for _, mayJoin := range [][2]bool{{true, true}, {false, true}, {true, false}, {false, false}} {
		space, records := make([]byte, 0, MaxRecord), make([]Record, 2)
		for i := range records {
			var frame wire.Ethernet
			offload := nic.Offload{ChecksumStart: start, ChecksumOffset: wire.UDPChecksumOffset, MayJoin: mayJoin[i]}
			records[i], frame = Append(&space, nic.MaxSuperFrame, start+wire.UDPLen+payload, nil, offload)
			frame.Put(nic.MAC{2}, nic.MAC{4}, wire.TypeIPv4)
			wire.IPv4(frame.Payload()).Put(from, to, wire.ProtoUDP, len(frame.Payload()))
			wire.UDP(frame[start:]).Put(1, 2, 0)
		}
		joined := JoinLast(&space, records)
		assert.Equal(t, mayJoin[0] && mayJoin[1], joined, mayJoin)
		_, first := records[0].first()
		assert.Equal(t, joined, len(wire.UDP(first[start:]).Payload()) == 2*payload, mayJoin)
	}
}
