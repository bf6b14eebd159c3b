package connmem

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func newMemory(t testing.TB, size int) *Memory {
	m, err := NewSized(size)
	require.NoError(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func TestBuffersNeverOverlapAndAllComeBack(t *testing.T) {
	m, random := newMemory(t, 16<<20), rand.New(rand.NewPCG(1, 2))
	arenas := []*Arena{m.NewArena(), m.NewArena()}
	type lent struct {
		arena  *Arena
		buffer []byte
		mark   byte
	}
	var all []lent
	free := func(i int) {
		l := all[i]
		for at := 0; at < len(l.buffer); at += MinRing {
			require.Equal(t, l.mark, l.buffer[at])
		}
		l.arena.FreeBuffer(l.buffer)
		all = slices.Delete(all, i, i+1)
	}
	idle, refusals := m.Resident(), 0
	for step := range 3000 {
		if len(all) > 0 && random.IntN(5) < 2 {
			free(random.IntN(len(all)))
			continue
		}
		a, size := arenas[random.IntN(2)], MinRing<<random.IntN(10)
		b := a.NewBuffer(size)
		if b == nil {
			refusals++
			continue
		}
		require.Zero(t, offsetIn(m.file.bytes, b)%size, "it is aligned to its size")
		for at := 0; at < size; at += MinRing {
			b[at] = byte(step)
		}
		all = append(all, lent{a, b, byte(step)})
	}
	for len(all) > 0 {
		free(0)
	}
	assert.Positive(t, refusals)
	assert.Equal(t, idle, m.Resident())
	assert.NotNil(t, arenas[0].NewBuffer(MaxRing), "the free blocks have joined")
}

func TestArenasShareNoPage(t *testing.T) {
	m := newMemory(t, 16<<20)
	arenas, owners := []*Arena{m.NewArena(), m.NewArena()}, map[int]int{}
	for i := range 400 {
		a := arenas[i%2]
		for _, offset := range []int{int(a.NewRecord()) * RecordSize, offsetIn(a.bytes, a.NewBuffer(MinRing))} {
			if owner, taken := owners[offset/pageSize]; taken {
				require.Equal(t, i%2, owner)
			}
			owners[offset/pageSize] = i % 2
		}
	}
}

func TestRecordsGiveTheirPagesBack(t *testing.T) {
	m := newMemory(t, 64<<20)
	a := m.NewArena()
	idle := m.Resident()
	var ids []RecordID
	for id := a.NewRecord(); id != 0; id = a.NewRecord() {
		a.Record(id).SetFlags(Live)
		ids = append(ids, id)
	}
	assert.Len(t, ids, (4<<20-pageSize)/RecordSize-1, "the area is full, but for the magic and the clock")
	for _, id := range ids {
		a.FreeRecord(id)
	}
	assert.LessOrEqual(t, m.Resident(), idle+spareRecordSlabs*os.Getpagesize())
}

func TestTheFileCannotBeResized(t *testing.T) {
	for _, fd := range newMemory(t, minFileSize).Descriptors() {
		assert.ErrorIs(t, unix.Ftruncate(fd, 0), unix.EPERM)
		assert.NoError(t, Check(fd))
	}
}

func TestTheFileFitsTheLimitsOfTheProcess(t *testing.T) {
	const childEnv = "DUET_TEST_LIMITS"
	if os.Getenv(childEnv) == "" { // limits hold for the whole process
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$")
		child.Env = append(os.Environ(), childEnv+"=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	sizeUnder := func(resource int, limit uint64) (int, error) {
		var former unix.Rlimit
		require.NoError(t, unix.Getrlimit(resource, &former))
		require.NoError(t, unix.Setrlimit(resource, &unix.Rlimit{Cur: min(limit, former.Max), Max: former.Max}))
		defer func() { require.NoError(t, unix.Setrlimit(resource, &former)) }()
		m, err := New()
		if err != nil {
			return 0, err
		}
		return len(m.file.bytes), m.Close()
	}
	size, err := sizeUnder(unix.RLIMIT_FSIZE, 100<<20)
	require.NoError(t, err)
	assert.Equal(t, 64<<20, size)
	_, err = sizeUnder(unix.RLIMIT_FSIZE, 1000)
	assert.ErrorContains(t, err, "ulimit -f")
	if !raceEnabled { // the detector has taken more than that already
		size, err = sizeUnder(unix.RLIMIT_AS, 4<<30)
		require.NoError(t, err)
		assert.Equal(t, 256<<20, size)
	}
}

func TestClosedMemoriesDoNotUseUpTheAddressSpace(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for range 400 {
		m, err := NewSized(minFileSize)
		require.NoError(t, err)
		require.NoError(t, m.Close())
	}
	assert.Eventually(t, func() bool {
		maps, err := os.ReadFile("/proc/self/maps")
		return err == nil && bytes.Count(maps, []byte("duet-streams")) < 200
	}, time.Minute, time.Millisecond)
}
