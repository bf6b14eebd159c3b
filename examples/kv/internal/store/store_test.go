package store

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newStore returns a store whose clock the test moves.
func newStore(t testing.TB, limit int64) (_ *Store, _ *Tx, now *int64) {
	s, now := New(limit), new(int64(1e12))
	s.clock = func() int64 { return *now }
	t.Cleanup(s.Close)
	return s, s.NewTx(), now
}

func key(i int) []byte { return strconv.AppendInt([]byte("key:"), int64(i), 10) }

func set(t testing.TB, tx *Tx, key, value []byte, expires int64) {
	if err := tx.Find(key).Set(value, Attributes{Expires: expires}); err != nil {
		t.Fatal(err)
	}
	tx.Done()
}

func remove(tx *Tx, key []byte) {
	if e := tx.Find(key); e.Exists() {
		e.Delete()
	}
	tx.Done()
}

type content struct {
	value   string
	expires int64
}

func contents(s *Store) map[string]content {
	all, tx := map[string]content{}, s.NewTx()
	defer tx.Done()
	tx.Scan(0, math.MaxInt, func(key []byte) { all[string(key)] = content{} })
	for key := range all {
		e := tx.Find([]byte(key))
		all[key] = content{string(e.Value()), e.Attributes().Expires}
	}
	return all
}

type memoryJournal struct{ records []byte }

func (j *memoryJournal) CheckRoom(int) error { return nil }
func (j *memoryJournal) End() Position       { return Position(len(j.records)) }

func (j *memoryJournal) Append(records []byte) Position {
	j.records = append(j.records, records...)
	return j.End()
}

func TestEachSizeHasTheSmallestCellThatHoldsIt(t *testing.T) {
	for class := 2; class < classCount; class++ {
		require.Equal(t, class, classOf(cellSize(class)))
		require.Equal(t, class, classOf(cellSize(class-1)+1))
	}
	assert.Less(t, classOf(headerSize+MaxKey+MaxValue), classCount)
}

// change makes one random change to the store and to a model of it.
func change(t *testing.T, r *rand.Rand, tx *Tx, model map[string]content) {
	k := key(r.IntN(1 + r.IntN(30000)))
	old, had := model[string(k)]
	if had = had && (old.expires == 0 || old.expires >= tx.Now()); !had {
		old = content{}
	}
	e := tx.Find(k)
	defer tx.Done()
	if e.Exists() != had || string(e.Value()) != old.value {
		t.Fatalf("%s is %.40q, not %.40q", k, e.Value(), old.value)
	}
	value := bytes.Repeat([]byte{byte(r.Uint32())}, r.IntN(1+r.IntN(200)))
	if r.IntN(5000) == 0 {
		value = bytes.Repeat([]byte{byte(r.Uint32())}, 600000)
	}
	expires := int64(r.IntN(2)) * (tx.Now() + r.Int64N(100))
	switch action := r.IntN(8); {
	case action == 0 && had:
		e.Delete()
		delete(model, string(k))
	case action == 1 && had:
		_ = e.SetExpiry(expires) // this journal takes everything
		model[string(k)] = content{old.value, expires}
	case action == 2:
		offset := r.IntN(100)
		require.NoError(t, e.Patch(offset, value))
		patched := append([]byte(old.value), make([]byte, max(0, offset+len(value)-len(old.value)))...)
		copy(patched[offset:], value)
		model[string(k)] = content{string(patched), old.expires}
	default:
		require.NoError(t, e.Set(value, Attributes{Expires: expires}))
		model[string(k)] = content{string(value), expires}
	}
}

func TestTheStoreAgreesWithAMapAndSoDoesItsJournal(t *testing.T) {
	s, tx, now := newStore(t, 0)
	journal, r, model := new(memoryJournal), rand.New(rand.NewPCG(1, 2)), map[string]content{}
	s.Attach(journal)
	churn := func(changes int) {
		for range changes {
			change(t, r, tx, model)
		}
		*now += 5
		tx.maintain(t.Context())
	}
	for range 10 {
		churn(10000)
	}
	var snapshot []byte
	began := journal.End()
	require.NoError(t, s.Snapshot(func(records []byte) error {
		snapshot = append(snapshot, records...)
		churn(5000)
		return nil
	}))
	for k, c := range model {
		if c.expires != 0 && c.expires < *now {
			delete(model, k)
		}
	}
	require.True(t, assert.ObjectsAreEqual(model, contents(s)))
	for _, records := range [][]byte{journal.records, slices.Concat(snapshot, journal.records[began:])} {
		replayed, _, then := newStore(t, 0)
		*then = *now
		require.NoError(t, replayed.Replay(records))
		assert.True(t, assert.ObjectsAreEqual(model, contents(replayed)))
	}
}

func allDatabases(s *Store) (all [Databases]map[string]string) {
	tx := s.NewTx()
	defer tx.Done()
	for db := range all {
		all[db] = map[string]string{}
		tx.Select(Database(db))
		tx.Scan(0, math.MaxInt, func(key []byte) { all[db][string(key)] = "" })
		for key := range all[db] {
			all[db][key] = string(tx.Find([]byte(key)).Value())
		}
	}
	return all
}

func TestDatabasesSurviveSwapsFlushesAndEvictionsDuringASnapshot(t *testing.T) {
	const limit = 6 << 20
	s, tx, _ := newStore(t, limit)
	journal, r := new(memoryJournal), rand.New(rand.NewPCG(3, 4))
	s.Attach(journal)
	churn := func(changes int) {
		for i := range changes {
			tx.Select(Database(r.IntN(Databases)))
			switch {
			case i%2000 == 999:
				tx.Flush()
			case i%100 == 0:
				tx.Swap(Database(r.IntN(Databases)), Database(r.IntN(Databases)))
			default:
				require.NoError(t, tx.Find(key(r.IntN(1000))).Set(fmt.Appendf(nil, "%2000d", r.Int()), Attributes{}))
			}
			tx.Done()
			require.LessOrEqual(t, s.Used(), int64(limit))
		}
	}
	churn(8000)
	var snapshot []byte
	began := journal.End()
	require.NoError(t, s.Snapshot(func(records []byte) error {
		snapshot = append(snapshot, records...)
		churn(1000)
		return nil
	}))
	assert.NotZero(t, tx.Stats().Counters[Evicted])
	tx.Done()
	for _, records := range [][]byte{journal.records, slices.Concat(snapshot, journal.records[began:])} {
		replayed, _, _ := newStore(t, 0)
		require.NoError(t, replayed.Replay(records))
		assert.True(t, assert.ObjectsAreEqual(allDatabases(s), allDatabases(replayed)))
	}
}

func TestOnlyALoweredLimitIsAnObstacle(t *testing.T) {
	const limit = 2 << 20
	for _, logsLimit := range []bool{true, false} { // version 1 did not
		s, tx, _ := newStore(t, limit)
		journal := new(memoryJournal)
		if s.Attach(journal); logsLimit {
			s.LogLimit()
		}
		for i := range 30000 {
			set(t, tx, key(i), make([]byte, 50), 0)
		}
		// The process dies between a write and the evictions that make up for it.
		records := (&record{kind: setRecord, key: key(-1), value: make([]byte, limit/3)}).appendTo(journal.records)
		for next, want := range map[int64]bool{limit / 2: true, limit: false, limit + 1: false, 0: false} {
			restarted, _, _ := newStore(t, next)
			require.NoError(t, restarted.Replay(records))
			assert.Equal(t, want, restarted.ExceedsLoweredLimit(true), "%v %d", logsLimit, next)
		}
	}
}

// With small items, the index is a large part of the memory.
func TestVersion1ShowsALimitThatWasLoweredByLessThanTheIndex(t *testing.T) {
	for _, limit := range []int64{1 << 20, 3 << 19, 2 << 20, 3 << 20, 8 << 20} {
		s, tx, _ := newStore(t, limit)
		journal := new(memoryJournal)
		s.Attach(journal)
		for i := 0; s.Used() < limit-tableBytes; i++ {
			set(t, tx, key(i), nil, 0)
		}
		for next, want := range map[int64]bool{limit: false, limit * 88 / 100: true} {
			restarted, _, _ := newStore(t, next)
			require.NoError(t, restarted.Replay(journal.records))
			if !want || limit >= 3<<20 { // in a smaller store, chance alone explains such a difference
				assert.Equal(t, want, restarted.ExceedsLoweredLimit(false), "%d, then %d", limit, next)
			}
		}
	}
}

func TestScanYieldsEachLastingKeyOnceWhileTablesSplitAndMerge(t *testing.T) {
	_, tx, _ := newStore(t, 0)
	const lasting, passing = 2000, 60000
	for i := range lasting {
		set(t, tx, key(i), nil, 0)
	}
	seen := map[string]int{}
	for c, step := Cursor(0), 0; step == 0 || c != 0; step++ {
		c = tx.Scan(c, 300, func(key []byte) { seen[string(key)]++ })
		tx.Done()
		for i := lasting; i < passing; i++ {
			switch step % 6 {
			case 0:
				set(t, tx, key(i), nil, 0)
			case 5:
				remove(tx, key(i))
			}
		}
	}
	for i := range lasting {
		require.Equal(t, 1, seen[string(key(i))])
	}
}

func TestExpiredKeysGoUnaskedAndLeaveNoMemory(t *testing.T) {
	s, tx, now := newStore(t, 0)
	for i := range 50000 {
		set(t, tx, key(i), make([]byte, i%300), *now+int64(i%2))
	}
	for _, left := range []int{25000, 0} {
		*now++
		tx.maintain(t.Context())
		assert.Equal(t, left, tx.Len())
		tx.Done()
	}
	assert.Zero(t, s.Used())
	assert.Empty(t, s.empty(0))
}

func TestAKeyRenewedAsItExpiresSurvivesASnapshot(t *testing.T) {
	s, tx, now := newStore(t, 0)
	journal := new(memoryJournal)
	set(t, tx, key(1), []byte("v"), tx.Now()+1)
	s.Attach(journal)
	*now += 2 // but tx is still in its batch
	restored, _, _ := newStore(t, 0)
	require.NoError(t, s.Snapshot(restored.Replay))
	require.NoError(t, tx.Find(key(1)).SetExpiry(0))
	tx.Done()
	require.NoError(t, restored.Replay(journal.records))
	assert.Len(t, contents(restored), 1)
}

func TestFlushAtSurvivesASnapshot(t *testing.T) {
	s, tx, now := newStore(t, 0)
	set(t, tx, key(1), nil, 0)
	tx.FlushAt(*now + 1)
	tx.Done()
	s2, tx, now := newStore(t, 0)
	require.NoError(t, s.Snapshot(s2.Replay))
	for _, left := range []int{1, 0} {
		tx.maintain(t.Context())
		assert.Len(t, contents(s2), left)
		*now++
	}
}

func TestEvictionKeepsTheLimitAndTheKeysInUse(t *testing.T) {
	const limit, hot = 2 << 20, 100
	s, tx, _ := newStore(t, limit)
	journal := new(memoryJournal)
	s.Attach(journal)
	misses := 0
	for i := hot; i < 100000; i++ {
		set(t, tx, key(i), make([]byte, 20+i/20000*100), 0)
		require.LessOrEqual(t, s.Used(), int64(limit))
		if e := tx.Read(key(i % hot)); !e.Exists() {
			require.NoError(t, e.Set(nil, Attributes{}))
			misses++
		}
		tx.Done()
	}
	assert.Less(t, misses, 4*hot, "each is read once in every hundred writes")
	replayed, _, _ := newStore(t, 0)
	require.NoError(t, replayed.Replay(journal.records))
	assert.Len(t, contents(replayed), len(contents(s)), "evictions are logged")
}

func TestAReadDependsOnTheLastChangeToItsKey(t *testing.T) {
	s, tx, _ := newStore(t, 0)
	journal, reader := new(memoryJournal), s.NewTx()
	s.Attach(journal)
	for _, change := range []func(){func() { set(t, tx, key(1), nil, 0) }, func() { remove(tx, key(1)) }, tx.Flush} {
		change()
		tx.Done()
		reader.Find(key(1))
		reader.Done()
		assert.Equal(t, journal.End(), reader.TakeDependency())
	}
}

func TestCommandsOnSeveralKeysAreAtomic(t *testing.T) {
	s, _, _ := newStore(t, 0)
	var loops sync.WaitGroup
	for loop := range 4 {
		loops.Go(func() {
			tx := s.NewTx()
			for i := range 5000 {
				pair, value := [][]byte{key(i % 50), key(50 + i%50)}, bytes.Repeat([]byte{byte(loop)}, i%97)
				tx.Lock(pair, 1)
				assert.Equal(t, string(tx.Find(pair[0]).Value()), string(tx.Find(pair[1]).Value()))
				for _, k := range pair {
					assert.NoError(t, tx.Find(k).Set(value, Attributes{}))
				}
				tx.Done()
			}
		})
	}
	loops.Wait()
}

func FuzzReplay(f *testing.F) {
	for kind := setRecord; kind <= lastRecordKind; kind++ {
		f.Add((&record{kind: kind, key: key(1), value: key(2)}).appendTo((&record{kind: setRecord, key: key(1)}).appendTo(nil)))
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		s, _, _ := newStore(t, 0)
		_ = s.Replay(records)
		again, _, _ := newStore(t, 0)
		require.NoError(t, s.Snapshot(again.Replay))
		require.Equal(t, allDatabases(s), allDatabases(again))
	})
}

var manyKeys = flag.Int("keys", 10e6, "the larger store of BenchmarkLatency")

// BenchmarkLatency times single operations while the store grows, and then
// in steady use. It also times a whole garbage collection.
func BenchmarkLatency(b *testing.B) {
	for _, keys := range []int{10e3, *manyKeys} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			_, tx, _ := newStore(b, 0)
			value, k := make([]byte, 128), []byte("key:")
			timed := func(i int, write bool) time.Duration {
				k = strconv.AppendInt(k[:4], int64(i), 10)
				began := time.Now()
				if write {
					set(b, tx, k, value, 0)
				} else {
					copy(value, tx.Read(k).Value())
					tx.Done()
				}
				return time.Since(began)
			}
			var growing, steady, collections []time.Duration
			for i := range keys {
				growing = append(growing, timed(i, true))
			}
			for i := 0; b.Loop(); i++ {
				if steady = append(steady, timed(rand.IntN(keys), i%10 == 0)); i%100e3 == 0 {
					began := time.Now()
					runtime.GC()
					collections = append(collections, time.Since(began))
				}
			}
			for name, times := range map[string][]time.Duration{"growing": growing, "steady": steady} {
				slices.Sort(times)
				b.ReportMetric(float64(times[len(times)*99/100]), name+"-p99-ns")
				b.ReportMetric(float64(times[len(times)*999/1000]), name+"-p99.9-ns")
			}
			b.ReportMetric(float64(slices.Min(collections)), "collection-ns")
		})
	}
}
