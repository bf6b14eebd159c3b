package forward

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A gatheringLink reads each tail only when it flushes, as the kernel does.
type gatheringLink struct {
	*fakeLink
	tails map[int][]byte
	stuck bool
}

func (l *gatheringLink) StageHead(size int, tail []byte, offload nic.Offload) []byte {
	l.tails[len(l.staged)] = tail
	return l.Stage(size, offload)
}

func (l *gatheringLink) Flush() (bool, error) {
	if l.stuck {
		return true, nil
	}
	for i, tail := range l.tails {
		l.staged[i].data = slices.Concat(l.staged[i].data, tail)
	}
	clear(l.tails)
	return l.fakeLink.Flush()
}

func newGatheringRig(t *testing.T) (*rig, *gatheringLink) {
	r := newRig(t, true)
	link := &gatheringLink{fakeLink: r.link, tails: map[int][]byte{}}
	r.useQueues([]nic.Queue{link})
	return r, link
}

func TestALentPayloadFollowsTheHeadersThatWereChecked(t *testing.T) {
	onEachFamily(t, func(t *testing.T, peer, shared, _ netip.Addr) {
		r, link := newGatheringRig(t)
		e := r.attach(1, shared, suspectPort)
		frame := outward(tcp(at(shared, suspectPort), at(peer, 9), wire.ACK, pattern(10_000)))
		e.post(frame, 1400)
		link.stuck = true
		require.Equal(t, Busy, r.turn())
		require.Len(t, link.tails, 1)
		offset, _ := e.app.Queues[0].place(0)
		clear(e.memory[offset+inFrame:][:maxHeaders])
		for range 2 * idleTurns {
			require.Equal(t, Blocked, r.turn())
		}
		assert.False(t, e.Drained(), "the program may not reuse the space yet")

		link.stuck = false
		r.settle()
		assert.True(t, e.Drained())
		require.Len(t, r.wire, 1)
		offload, sent := r.wire[0].offload, r.wire[0].data
		assert.EqualValues(t, 1400, offload.SegmentSize)
		wire.Finish(sent[offload.ChecksumStart:], int(offload.ChecksumOffset))
		requireChecksums(t, sent)
		assert.EqualValues(t, suspectPort, layerOf[*layers.TCP](sent).SrcPort)
		assert.Equal(t, pattern(10_000), layerOf[*layers.TCP](sent).Payload)
	})
}

func TestRingsStayMappedWhileTheLinkHasTheirPayloads(t *testing.T) {
	r, link := newGatheringRig(t)
	lender, idle := r.attach(1, shared, suspectPort), r.attach(2, shared)
	lender.post(outward(tcp(at(shared, suspectPort), at(peer, 9), wire.ACK, pattern(10_000))), 1400)
	link.stuck = true
	r.turn()
	var unmapped []*end
	for _, e := range []*end{lender, idle} {
		r.Remove(e.app.Slot)
		e.app.Queues[0].WhenUnused(func() { unmapped = append(unmapped, e) })
	}
	r.turn()
	assert.Equal(t, []*end{idle}, unmapped)
	link.stuck = false
	r.settle()
	assert.Equal(t, []*end{idle, lender}, unmapped)
}
