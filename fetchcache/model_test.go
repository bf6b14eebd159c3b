//go:build !nofetchcache

package fetchcache

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain fixes rapid's seed. The flag -rapid.seed still overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "6516"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestAgainstModel(t *testing.T) {
	for name, options := range map[string]Options{
		"list":          {TreeThreshold: 2 * modelSize},
		"tree":          {TreeThreshold: 1},
		"list to tree":  {TreeThreshold: 7, BufferSize: 16},
		"some copying":  {TreeThreshold: 7, MinZeroCopy: 8},
		"limits, list":  {MaxRanges: 6, MaxBytes: 96},
		"limits, tree":  {TreeThreshold: 2, MaxRanges: 9, MaxBytes: 64},
		"checking mode": {TreeThreshold: 7, OnChange: func(Change) {}},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			m := newModel(t, options)
			for _, s := range rapid.SliceOfN(steps, 60, 200).Draw(t, "steps") {
				m.run(s)
			}
		}))
	}
}

func FuzzAgainstModel(f *testing.F) {
	f.Add(byte(1), byte(0), []byte{fetchStep, 4, 4, mutateStep, 0, 0, zeroCopyStep, 0, 16, writeStep, 2, 4, loadStep, 4, 0})
	f.Add(byte(3), byte(2), []byte{fetchStep, 0, 1, fetchStep, 9, 1, fetchStep, 5, 1, storeStep, 255, 0, endStep, 0, 0})
	f.Fuzz(func(t *testing.T, treeThreshold, limit byte, script []byte) {
		m := newModel(t, Options{TreeThreshold: int(treeThreshold), MaxRanges: int(limit), MaxBytes: 8 * int(limit)})
		for ; len(script) >= 3; script = script[3:] {
			m.run(step{script[0] % stepKinds, int(script[1]), int(script[2])})
		}
	})
}

// modelSize is under 256, so that steps also stray out of range.
const modelSize = 240

const (
	fetchStep byte = iota
	zeroCopyStep
	loadStep
	writeStep
	storeStep
	mutateStep
	endStep
	stepKinds
)

type step struct {
	kind   byte
	off, n int
}

// steps are mostly short and seldom end the call, so that ranges pile up.
var steps = rapid.Custom(func(t *rapid.T) step {
	// rapid favours small numbers; the multipliers spread them out.
	kind := byte(rapid.IntRange(0, 60).Draw(t, "kind") * 37 % 61)
	s := step{kind: kind % endStep, off: rapid.IntRange(0, 250).Draw(t, "off")*97%251 - 2}
	if kind == 60 {
		s.kind = endStep
	}
	short := rapid.IntRange(0, 8)
	s.n = rapid.OneOf(short, short, short, rapid.IntRange(0, modelSize)).Draw(t, "n")
	return s
})

// A model is the specification, one byte at a time, run beside a Cache.
type model struct {
	t     require.TestingT
	cache *Cache

	shared     []byte // what the cache works on
	wantShared []byte
	seen       map[int]byte
	kept       []keptBuffer
	noise      byte

	doubleFetches, changes uint64
}

type keptBuffer struct{ dst, want []byte }

func newModel(t require.TestingT, o Options) *model {
	m := &model{t: t, cache: New(o), shared: make([]byte, modelSize), seen: map[int]byte{}}
	m.wantShared = m.freshBytes(modelSize)
	copy(m.shared, m.wantShared)
	return m
}

func (m *model) run(s step) {
	// A different view each time: the cache must go by address.
	skip := min(max(s.off, 0), modelSize) / 3
	view, off := Wrap(m.shared[skip:]), s.off-skip

	switch s.kind {
	case fetchStep:
		dst := make([]byte, s.n)
		m.fetched(s.off, dst, m.cache.Fetch(dst, view, off))
		clear(dst)
	case zeroCopyStep:
		dst := make([]byte, s.n)
		m.fetched(s.off, dst, m.cache.FetchZeroCopy(dst, view, off))
		m.kept = append(m.kept, keptBuffer{dst, slices.Clone(dst)})
	case loadStep:
		word, err := m.cache.LoadUint32(Wrap(m.shared), s.off&^3)
		m.fetched(s.off&^3, binary.NativeEndian.AppendUint32(nil, word), err)
	case writeStep:
		src := m.freshBytes(s.n)
		m.wrote(s.off, src, m.cache.Write(view, off, src))
		clear(src)
	case storeStep:
		src := m.freshBytes(wordSize)
		m.wrote(s.off&^3, src, m.cache.StoreUint32(Wrap(m.shared), s.off&^3, binary.NativeEndian.Uint32(src)))
	case mutateStep:
		m.wantShared = m.freshBytes(modelSize)
		copy(m.shared, m.wantShared)
	case endStep:
		m.cache.End()
		clear(m.seen)
		m.kept = nil
	}
	m.checkInvariants()
}

func (m *model) fetched(off int, got []byte, err error) {
	want := make([]byte, len(got))
	if !errors.Is(err, ErrOutOfRange) {
		m.countRepeats(off, len(got))
	}
	if m.succeeded(off, len(got), err) {
		for i := range want {
			if _, ok := m.seen[off+i]; !ok {
				m.seen[off+i] = m.wantShared[off+i]
			}
			want[i] = m.seen[off+i]
		}
	}
	require.Equal(m.t, want, got)
}

func (m *model) countRepeats(off, n int) {
	var double, changed uint64
	for i := off; i < off+n; i++ {
		if b, ok := m.seen[i]; ok {
			double = 1
			if b != m.wantShared[i] {
				changed = 1
			}
		}
	}
	m.doubleFetches += double
	m.changes += changed
}

func (m *model) wrote(off int, src []byte, err error) {
	if !m.succeeded(off, len(src), err) {
		return
	}
	for i, b := range src {
		m.wantShared[off+i] = b
		if _, ok := m.seen[off+i]; ok {
			m.seen[off+i] = b
		}
	}
}

// succeeded checks that an operation failed only if it had cause to.
func (m *model) succeeded(off, n int, err error) bool {
	c := m.cache
	switch {
	case off < 0 || off+n > modelSize:
		require.ErrorIs(m.t, err, ErrOutOfRange)
	case c.ranges.len()+2 <= c.options.MaxRanges && c.data.used+n <= c.options.MaxBytes:
		require.NoError(m.t, err)
	case err != nil:
		require.ErrorIs(m.t, err, ErrLimit)
	}
	return err == nil
}

func (m *model) checkInvariants() {
	c := m.cache
	require.Equal(m.t, m.wantShared, m.shared)
	edited := slices.IndexFunc(m.kept, func(k keptBuffer) bool { return !bytes.Equal(k.dst, k.want) })
	require.Equal(m.t, -1, edited, "the cache changed a zero-copy destination")
	require.Equal(m.t, len(m.seen), c.lone.origin.size+checkIndex(m.t, &c.ranges), "bytes cached")
	require.LessOrEqual(m.t, c.ranges.len(), c.options.MaxRanges)
	require.LessOrEqual(m.t, c.data.used, c.options.MaxBytes)
	if c.options.OnChange != nil {
		require.Equal(m.t, m.doubleFetches, c.Profile().DoubleFetches)
		require.Equal(m.t, m.changes, c.Profile().Changes)
	}
}

// freshBytes returns bytes that differ from their neighbours and from the last lot.
func (m *model) freshBytes(n int) []byte {
	b := make([]byte, n)
	m.noise += 3
	for i := range b {
		b[i] = m.noise + byte(7*i)
	}
	return b
}
