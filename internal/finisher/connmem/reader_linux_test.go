package connmem

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var someEnds = Ends{Local: netip.MustParseAddrPort("198.18.0.1:80"), Remote: netip.MustParseAddrPort("[2001:db8::2]:5000"), MSS: 1460, Scale: 7}

// record makes a live record whose queue is n bytes of a ring, from its head on.
func (a *Arena) record(ring []byte, head, n int) RecordID {
	const start = 1<<32 - 10
	id := a.NewRecord()
	a.Record(id).Describe(someEnds, start)
	if n > 0 {
		a.Extend(id, ring, start-uint32(head), start+uint32(n))
	}
	a.Record(id).SetFlags(Live)
	return id
}

func read(t testing.TB, m *Memory, limit int) []*Stream {
	streams, err := Read(m.Descriptors(), limit)
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, s := range streams {
			s.Discard()
		}
	})
	return streams
}

func openDescriptors(t testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

func TestARecordReadsAsItWasWritten(t *testing.T) {
	m := newMemory(t, minFileSize)
	a, idle := m.NewArena(), m.NewArena()
	ring := a.NewBuffer(MinRing)
	copy(ring[MinRing-3:], "abc")
	copy(ring, "def")
	r := a.Record(a.record(ring, MinRing-3, 6))
	r.SetReceived(77)
	r.SetStampOffset(5)
	r.SetOrphanedAt(50 * time.Minute)
	r.SetFlags(Live | SACK | Orphaned)
	a.SetTime(time.Hour)
	idle.SetTime(time.Second)
	a.FreeRecord(a.record(nil, 0, 0))
	m.Descriptors()
	before := openDescriptors(t)

	streams := read(t, m, 0)
	require.Len(t, streams, 1)
	s, own := streams[0], make([]byte, 6)
	assert.Equal(t, someEnds, s.Ends)
	assert.Equal(t, Live|SACK|Orphaned, s.Flags)
	assert.Equal(t, []uint32{1<<32 - 10, 77, 3_600_005}, []uint32{s.Start, s.Received, s.Stamp})
	assert.InDelta(t, 600, s.Age.Seconds(), 15)
	_, err := s.Load(own)
	require.NoError(t, err)
	assert.Equal(t, "abcdef", string(own))
	assert.Equal(t, before, openDescriptors(t))
}

func TestOnlySealedMemoryOfOurLayoutIsRead(t *testing.T) {
	m := newMemory(t, minFileSize)
	good := m.Descriptors()
	unsealed, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(unsealed)
	pipe, other, err := os.Pipe()
	require.NoError(t, err)
	defer pipe.Close()
	defer other.Close()
	before := openDescriptors(t)
	for want, sets := range map[string][][]int{
		"descriptors, not":  {nil, {good[0], good[1], good[1]}},
		"not sealed memory": {{unsealed}, {int(pipe.Fd())}, {-1}, {good[0], unsealed}},
		"unknown layout":    {{good[1]}},
	} {
		for _, set := range sets {
			_, err := Read(set, 0)
			assert.ErrorContains(t, err, want)
		}
	}
	assert.Equal(t, before, openDescriptors(t))
}

func whole(streams []*Stream) (count, bytes int) {
	for _, s := range streams {
		if s.Flags&Reset == 0 {
			count, bytes = count+1, bytes+s.OwnLen
		}
	}
	return count, bytes
}

func TestRecordsThatNameOneRangeOrAHoleCannotMultiplyMemory(t *testing.T) {
	for name, touched := range map[string]int{"a hole": 0, "one range": MaxRing} {
		m := newMemory(t, 64<<20)
		a := m.NewArena()
		ring := a.NewBuffer(MaxRing)
		clear(ring[:touched])
		for range 10_000 {
			a.record(ring, 0, MaxRing)
		}
		resident := m.Resident()
		streams, err := Read(m.Descriptors()[:1], 0)
		require.NoError(t, err)
		count, _ := whole(streams)
		assert.Len(t, streams, 10_000, name)
		assert.Equal(t, touched/MaxRing, count, name)
		for _, s := range streams {
			_, err := s.Load(make([]byte, s.OwnLen))
			require.NoError(t, err)
		}
		assert.Equal(t, resident, m.Resident(), name)
	}
}

func TestTheLimitCutsTheLongestQueues(t *testing.T) {
	m := newMemory(t, 16<<20)
	a := m.NewArena()
	for _, n := range []int{500_000, 0, 2000, 100_000} {
		ring := a.NewBuffer(1 << 19)
		clear(ring)
		a.record(ring, 0, n)
	}
	count, bytes := whole(read(t, m, 200_000))
	assert.Equal(t, []int{3, 102_000}, []int{count, bytes})
	assert.Len(t, read(t, m, 2*streamCost), 2)
}

// withRefs makes a record whose queue is "<", some blob references, and ">".
func (a *Arena) withRefs(blobs ...Blob) (table []byte) {
	ring, table, length := a.NewBuffer(MinRing), a.NewBuffer(TableSize), 2
	copy(ring, "<>")
	var refs []BlobRef
	for _, b := range blobs {
		refs, length = append(refs, BlobRef{Blob: b}), length+len(b.Bytes)
	}
	refs[0].After = 1
	a.SetBlobRefs(a.record(nil, 0, 0), Queue{Ring: ring, End: uint32(length)}, refs, table, false)
	return table
}

func TestOverlappingBlobRefsShareOneCopy(t *testing.T) {
	m, blob := newMemory(t, minFileSize), NewBlob(3*copyStep)
	for i := range blob.Bytes {
		blob.Bytes[i] = byte(i % 251)
	}
	a := m.NewArena()
	a.withRefs(Blob{blob.Bytes[5 : copyStep+9], blob.Hold})
	a.withRefs(Blob{blob.Bytes[copyStep:], blob.Hold})
	var holds []*Hold
	for i, s := range read(t, m, 0) {
		refs, err := s.Load(make([]byte, 2))
		require.NoError(t, err)
		require.Len(t, refs, 1)
		assert.True(t, bytes.Equal([][]byte{blob.Bytes[5 : copyStep+9], blob.Bytes[copyStep:]}[i], refs[0].Bytes))
		holds = append(holds, refs[0].Hold)
	}
	assert.Len(t, slices.Compact(holds), 1)
	count, _ := whole(read(t, m, copyStep))
	assert.Zero(t, count, "blobs count towards the limit")
	runtime.KeepAlive(blob)
}

// FuzzRead changes words of some real records and their tables.
func FuzzRead(f *testing.F) {
	for word := range byte(16) {
		for _, value := range []uint32{0, 1, 0x401, 1 << 23, 1 << 31, 1<<32 - 1} {
			f.Add(binary.LittleEndian.AppendUint32([]byte{0, 16 + word}, value))
			f.Add(binary.LittleEndian.AppendUint32([]byte{1, word}, value))
		}
	}
	blob := NewBlob(10_000)
	clear(blob.Bytes)
	f.Fuzz(func(t *testing.T, edits []byte) {
		m := newMemory(t, minFileSize)
		a := m.NewArena()
		a.record(a.NewBuffer(2*MinRing), 2000, 100)
		targets := [][]byte{a.bytes[offsetIn(a.bytes, bytesOf(a.clock)):][:4*RecordSize], a.withRefs(blob, blob)[:TableSize/2]}
		for ; len(edits) >= 6; edits = edits[6:] {
			target := targets[edits[0]%2]
			copy(target[4*int(edits[1])%len(target):], edits[2:6])
		}
		stored, copied := m.Resident()+ResidentBlobs(), 0
		for _, s := range read(t, m, 0) {
			require.LessOrEqual(t, s.Len, MaxRing)
			refs, err := s.Load(make([]byte, s.OwnLen))
			require.NoError(t, err)
			length, between := s.OwnLen, 0
			for _, l := range refs {
				require.NotEmpty(t, l.Bytes)
				length, between = length+len(l.Bytes), between+l.After
			}
			require.Equal(t, s.Len, length)
			require.LessOrEqual(t, between, s.OwnLen)
			copied += s.OwnLen
		}
		require.LessOrEqual(t, copied, stored)
	})
}
