package vhostuser

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nvme/internal/block"
)

func reply(r request, payload []byte) []byte {
	b := encode(r, payload)
	b[4] |= flagReply
	return b
}

// soundAnswers are a synthetic back end's side of the negotiation.
func soundAnswers() []byte {
	payload := make([]byte, configHeaderLen+configLen)
	config := payload[configHeaderLen:]
	le.PutUint64(config[configCapacity:], 2049)
	le.PutUint32(config[configSizeMax:], 65536)
	le.PutUint32(config[configBlockSize:], 4096)
	le.PutUint16(config[configQueues:], 256)
	le.PutUint32(config[configMaxDiscard:], 32768)
	return slices.Concat(reply(getFeatures, words(1<<40-1)), reply(getProtocolFeatures, words(1<<20-1)),
		reply(getQueueNum, words(8)), reply(getConfig, payload))
}

func negotiateWith(answers []byte) (disk, error) {
	d := requester{peer: struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(answers), io.Discard}}
	return d.negotiate()
}

func TestNegotiationTakesTheLesserOfEachLimit(t *testing.T) {
	answers := soundAnswers()
	got, err := negotiateWith(answers)
	require.NoError(t, err)
	assert.Equal(t, disk{features: usedFeatures, size: 1 << 20, maxErase: 16 << 20, blockSize: 4096, maxTransfer: 65536, virtqueues: 8}, got)
	for n := range answers {
		_, err := negotiateWith(answers[:n])
		assert.Error(t, err, "cut after %d bytes", n)
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(soundAnswers())
	f.Fuzz(func(t *testing.T, answers []byte) {
		disk, err := negotiateWith(answers)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, disk.size, int64(0))
		require.Zero(t, disk.size%int64(disk.blockSize))
		require.True(t, disk.blockSize >= sectorSize && disk.blockSize <= disk.maxTransfer && disk.maxTransfer <= maxTransfer)
		var d driver
		d.plan(disk, block.Config{Queues: 9, Depth: 4096})
		require.Positive(t, d.info.Depth)
		require.LessOrEqual(t, len(d.virtqueues[0].slots), maxSlots)
		require.LessOrEqual(t, d.info.Queues, len(d.virtqueues)*len(d.virtqueues[0].queues))
	})
}

// FuzzUsedRing plays a back end that writes what it likes. Each step is three
// bytes: what to do, and two for its use.
func FuzzUsedRing(f *testing.F) {
	const (
		slots = 4

		submit, end, setIndex, scribble = 0, 1, 2, 3
	)
	f.Add([]byte{submit, 0, 0, submit, 1, 1, end, 3, statusOK, end, 0, statusUnsupported})
	f.Add([]byte{submit, 0, 0, submit, 1, 2, end, 0, 0, end, 0, 0})
	f.Add([]byte{submit, 2, 3, end, 7, 0})
	f.Add([]byte{submit, 2, 4, setIndex, 0xff, 0xff})
	f.Add([]byte{submit, 3, 0, scribble, 6, 0xff, end, 9, 1})
	memory := make([]byte, vringLen(slots))
	f.Fuzz(func(t *testing.T, steps []byte) {
		clear(memory[:buffersAt])
		v := newVring(fetchcache.Wrap(memory), regionAddress, slots)
		open := map[int]*block.Command{}
		for ; len(steps) >= 3; steps = steps[3:] {
			a, b := int(steps[1]), steps[2]
			index := le.Uint16(memory[usedAt+2:])
			switch steps[0] % 4 {
			case submit:
				if slot := a % slots; open[slot] == nil {
					open[slot] = &block.Command{Op: block.Op(b % 5), Data: make([]byte, 512), Length: 512}
					v.offer(slot, open[slot])
					v.publish()
				}
			case end:
				le.PutUint32(memory[usedAt+ringHeaderLen+int(index%ringSize)*usedEntryLen:], uint32(a))
				le.PutUint16(memory[usedAt+2:], index+1)
				memory[controlsAt+a/slotDescriptors*controlLen+statusAt] = b
			case setIndex:
				le.PutUint16(memory[usedAt+2:], le.Uint16(steps[1:]))
			case scribble:
				memory[usedAt+a] = b
			}
			for {
				slot, status, err := v.next()
				if err != nil {
					require.ErrorIs(t, err, errProtocol)
					return
				}
				if slot < 0 {
					break
				}
				require.Contains(t, open, slot, "only an open command may end, and only once")
				require.Equal(t, status == statusOK, v.outcome(slot, status, open[slot]) == nil)
				delete(open, slot)
			}
		}
	})
}

func TestRingIndexesWrap(t *testing.T) {
	memory := make([]byte, vringLen(1))
	v := newVring(fetchcache.Wrap(memory), regionAddress, 1)
	c := block.Command{Op: block.Read, Data: make([]byte, 512)}
	ended := 0
	allocs := testing.AllocsPerRun(70000, func() {
		v.offer(0, &c)
		v.publish()
		copy(memory[usedAt+2:][:2], memory[availableAt+2:])
		memory[controlsAt+statusAt] = statusOK
		if slot, status, _ := v.next(); slot == 0 && v.outcome(slot, status, &c) == nil {
			ended++
		}
	})
	assert.Equal(t, 70001, ended)
	assert.Zero(t, allocs)
}
