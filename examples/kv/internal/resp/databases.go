package resp

import (
	"fmt"
	"math"

	"github.com/duet/duet/examples/kv/internal/store"
)

func fitsInt32(n int64) bool { return math.MinInt32 <= n && n <= math.MaxInt32 }

func isDatabase(n int64) bool { return 0 <= n && n < store.Databases }

// database parses the number of a database. If it is none, the reply is an error.
func (s *session) database(arg []byte) (_ store.Database, ok bool) {
	switch n, ok := s.number(arg); {
	case !ok:
	case !fitsInt32(n):
		s.fail(fmt.Sprintf("ERR value is out of range, value must between %d and %d", math.MinInt32, math.MaxInt32))
	case !isDatabase(n):
		s.fail(noSuchDB)
	default:
		return store.Database(n), true
	}
	return 0, false
}

func (s *session) selectDB(args [][]byte) {
	if db, ok := s.database(args[1]); ok {
		s.db = db
		s.w.Tx.Select(db) // for the rest of a transaction
		s.ok()
	}
}

func (s *session) move(args [][]byte) {
	db, ok := s.database(args[2])
	if !ok {
		return
	}
	if db == s.db {
		s.fail(sameObject)
		return
	}
	moved, err := s.duplicate(args[1], args[1], db, false)
	if !s.succeeded(err) {
		return
	}
	if moved {
		s.w.Tx.Find(args[1]).Delete()
	}
	s.boolean(moved)
}

func (s *session) swapdb(args [][]byte) {
	a, aOK := parseInt(args[1])
	b, bOK := parseInt(args[2])
	switch {
	case !aOK || !fitsInt32(a):
		s.fail("ERR invalid first DB index")
	case !bOK || !fitsInt32(b):
		s.fail("ERR invalid second DB index")
	case !isDatabase(a) || !isDatabase(b):
		s.fail(noSuchDB)
	default:
		s.w.Tx.Swap(store.Database(a), store.Database(b))
		s.ok()
	}
}

func (s *session) dbsize([][]byte) { s.integer(int64(s.w.Tx.Len())) }

// flush is FLUSHDB and FLUSHALL.
func (s *session) flush(args [][]byte) {
	if len(args) > 2 || len(args) == 2 && !is(args[1], "sync") && !is(args[1], "async") {
		s.fail(syntaxError)
		return
	}
	if s.command.name == "flushall" {
		s.w.Tx.FlushAll()
	} else {
		s.w.Tx.Flush()
	}
	s.ok()
}
