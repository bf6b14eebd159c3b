package slab

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testValue = 64

func newTable(t *testing.T, slots int64, valueSize, writers int) *Table {
	table, err := New(slots*(int64(valueSize)+slotOverhead), valueSize, writers)
	require.NoError(t, err)
	return table
}

func (t *Table) get(k Key) []byte {
	p := make([]byte, testValue)
	n, _ := t.Read(k, p, 0)
	return p[:n]
}

// use reads a value, or stores it as a reader would after a miss. It reports a hit.
func (t *Table) use(k Key) bool {
	hit := len(t.get(k)) > 0
	if !hit {
		t.Put(k, make([]byte, testValue), testValue, 0)
	}
	return hit
}

// While nothing is evicted, a table behaves as a map, through compaction and the growth of its index.
func TestTableAgainstAMap(t *testing.T) {
	type entry struct {
		value  []byte
		hidden bool
	}
	table, model := newTable(t, 1<<20, testValue, 4), map[Key]entry{}
	require.Len(t, table.shards, 4)
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 30_000 {
		k := Key{1 + random.Uint64N(3), random.Uint64N(600)}
		to := k.Index + random.Uint64N(1<<random.UintN(9))
		inRange := func(change func(e entry) (_ entry, keep bool)) {
			for index := k.Index; index < to; index++ {
				other := Key{k.Owner, index}
				if e, ok := model[other]; ok {
					if model[other], ok = change(e); !ok {
						delete(model, other)
					}
				}
			}
		}
		off := random.IntN(2) * random.IntN(testValue)
		part := bytes.Repeat([]byte{byte(step)}, 1+random.IntN(testValue-off))
		switch choice := random.IntN(100); {
		case choice < 60:
			table.Put(k, part, 0, 0)
			model[k] = entry{value: part}
		case choice < 90:
			table.Patch(k, part, off, true)
			if e, ok := model[k]; off <= len(e.value) {
				model[k] = entry{value: append(append(e.value[:off:off], part...), e.value[min(off+len(part), len(e.value)):]...)}
			} else if ok {
				model[k] = entry{value: e.value}
			}
		case choice < 93:
			table.Hide(k.Owner, k.Index, to)
			inRange(func(e entry) (entry, bool) { return entry{e.value, true}, true })
		case choice < 96:
			table.DeleteHidden(k.Owner, k.Index, to)
			inRange(func(e entry) (entry, bool) { return e, !e.hidden })
		case choice < 99:
			table.DeleteRange(k.Owner, k.Index, to)
			inRange(func(e entry) (entry, bool) { return e, false })
		default:
			table.SetLimit(1 << 30)
		}
		k.Index = random.Uint64N(600)
		want := model[k].value
		if model[k].hidden {
			want = nil
		}
		require.Equal(t, string(want), string(table.get(k)), "step %d", step)
		require.Equal(t, len(want), table.Len(k))
	}
	table.DeleteFunc(func(Key) bool { return true })
	table.SetLimit(1 << 30)
	assert.Zero(t, table.Bytes())
}

func TestAScanLeavesWhatIsReadOften(t *testing.T) {
	const slots, hot = 1000, 800
	for name, scan := range map[string]func(*Table, Key){
		"whole values": func(table *Table, k Key) { table.use(k) },
		"small steps": func(table *Table, k Key) {
			table.Put(k, make([]byte, testValue), 0, 0)
			for off := 0; off < testValue; off += 8 {
				n, _ := table.Read(k, make([]byte, 8), off)
				require.Equal(t, 8, n)
			}
		},
	} {
		table := newTable(t, slots, testValue, 1)
		readHot := func() (hits int) {
			for i := range uint64(hot) {
				if table.use(Key{1, i}) {
					hits++
				}
			}
			return hits
		}
		readHot()
		require.Equal(t, hot, readHot())
		for i := range uint64(20 * slots) {
			scan(table, Key{2, i})
		}
		assert.Equal(t, hot, readHot(), name)
		assert.LessOrEqual(t, table.Bytes(), slots*table.slotBytes)
	}
}

func TestANewWorkingSetReplacesTheOld(t *testing.T) {
	const slots, hot = 1000, 800
	table := newTable(t, slots, testValue, 1)
	for owner := range uint64(3) {
		hits := 0
		for range 20 {
			hits = 0
			for i := range uint64(hot) {
				if table.use(Key{1 + owner, i}) {
					hits++
				}
			}
		}
		assert.Greater(t, hits, hot*9/10, "owner %d", owner)
	}
}

func TestShrinkingKeepsWhatIsReadOften(t *testing.T) {
	table := newTable(t, 1000, testValue, 1)
	for i := range uint64(1000) {
		table.Put(Key{1, i}, binary.AppendUvarint(nil, i), 1, 0)
		if i%10 == 0 {
			table.get(Key{1, i})
		}
	}
	table.SetLimit(200 * table.slotBytes)
	assert.Equal(t, 200*table.slotBytes, table.Bytes())
	for i := uint64(0); i < 1000; i += 10 {
		assert.Equal(t, binary.AppendUvarint(nil, i), table.get(Key{1, i}))
	}
}

func TestOnlyTheFirstReaderGetsAMark(t *testing.T) {
	table, p := newTable(t, 10, testValue, 1), make([]byte, 1)
	table.Put(Key{1, 0}, p, 0, 22)
	_, first := table.Read(Key{1, 0}, p, 0)
	_, second := table.Read(Key{1, 0}, p, 0)
	assert.Equal(t, []uint8{22, 0}, []uint8{first, second})
}

// The race detector does not see mapped memory, so each value proves itself: it repeats a word that names its key.
func TestReadersNeverSeeAMixture(t *testing.T) {
	const valueSize, keys = 4096, 24
	table := newTable(t, keys/2, valueSize, 1)
	var stop atomic.Bool
	var hits atomic.Int64
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			p := make([]byte, valueSize)
			for !stop.Load() {
				index := rand.Uint64N(keys)
				if n, _ := table.Read(Key{1, index}, p, 0); n > 0 {
					hits.Add(1)
					if n != valueSize || uint64(p[0]) != index || !bytes.Equal(p[8:], p[:valueSize-8]) {
						assert.Fail(t, "a wrong value", "key %d: %d bytes, from %x to %x", index, n, p[:8], p[valueSize-8:])
						stop.Store(true)
					}
				}
			}
		})
	}
	for step := uint64(0); (step < 20_000 || hits.Load() < 20_000) && !stop.Load(); step++ {
		index := rand.Uint64N(keys)
		table.Put(Key{1, index}, bytes.Repeat(binary.LittleEndian.AppendUint64(nil, step<<8|index), valueSize/8), 0, 0)
		if step%100 == 0 {
			table.SetLimit((1 + rand.Int64N(keys)) * table.slotBytes)
		}
	}
	stop.Store(true)
	readers.Wait()
}
