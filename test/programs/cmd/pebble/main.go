// Pebble keeps numbered keys in a Pebble database, whose values follow from their numbers.
// It has the modes get and write for benchmarks, and append for tests that kill it.
package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/duet/duet/test/programs/internal/load"
)

var (
	dir  = flag.String("dir", "", "the database's `folder`")
	mode = flag.String("mode", "get", "fill: store the keys; get: fill if need be, and read them at random; write: add keys, each with a sync;\n"+
		"check: read every key; append: check, then add keys for ever and print how many there are after each")
	keys      = flag.Uint64("keys", 100_000, "how many keys there are at first")
	valueSize = flag.Int("value", 1000, "the `bytes` in each value")
	memTable  = flag.Uint64("memtable", 0, "the `bytes` in a memtable, if not Pebble's default")
)

func main() { load.Main(run) }

func run() (err error) {
	db, err := pebble.Open(*dir, &pebble.Options{MemTableSize: *memTable})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	s := &store{db: db}
	s.count.Store(*keys)
	switch *mode {
	case "fill":
		return s.fill()
	case "get":
		if err := s.fill(); err != nil {
			return err
		}
		return load.Run(func() (load.Client, error) { return client(s.getAny), nil })
	case "write":
		return load.Run(func() (load.Client, error) { return client(s.add), nil })
	case "check":
		return s.check()
	case "append":
		for err = s.check(); err == nil; err = s.add() {
			fmt.Println(s.count.Load())
		}
		return err
	}
	return fmt.Errorf("there is no mode %q; see -help", *mode)
}

type client func() error

func (c client) Exchange() error { return c() }
func (client) Close() error      { return nil }

type store struct {
	db    *pebble.DB
	count atomic.Uint64
}

func keyOf(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

// valueOf starts with the key. The rest is random, so that Pebble cannot compress it.
func valueOf(number uint64) []byte {
	value, random := append(make([]byte, 0, *valueSize+8), keyOf(number)...), rand.NewPCG(number, 0)
	for len(value) < *valueSize {
		value = binary.BigEndian.AppendUint64(value, random.Uint64())
	}
	return value[:max(*valueSize, 8)]
}

func (s *store) fill() error {
	if s.get(*keys-1, keyOf(*keys-1)) == nil {
		return nil
	}
	for number := range *keys {
		if err := s.db.Set(keyOf(number), valueOf(number), pebble.NoSync); err != nil {
			return err
		}
	}
	return s.db.Flush()
}

func (s *store) add() error {
	number := s.count.Add(1) - 1
	return s.db.Set(keyOf(number), valueOf(number), pebble.Sync)
}

// getAny checks only the start of the value, so that the time goes to Pebble.
func (s *store) getAny() error {
	number := rand.Uint64N(*keys)
	return s.get(number, keyOf(number))
}

func (s *store) check() error {
	for number := range *keys {
		if err := s.get(number, valueOf(number)); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) get(number uint64, start []byte) error {
	value, closer, err := s.db.Get(keyOf(number))
	if err != nil {
		return fmt.Errorf("key %d: %w", number, err)
	}
	defer closer.Close()
	if !bytes.HasPrefix(value, start) {
		return fmt.Errorf("key %d has the wrong value", number)
	}
	return nil
}
