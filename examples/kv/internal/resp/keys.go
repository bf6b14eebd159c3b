package resp

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"github.com/duet/duet/examples/kv/internal/store"
)

func (s *session) del(args [][]byte) {
	s.w.Tx.Lock(args[1:], 1)
	var count int64
	for _, key := range args[1:] {
		if e := s.w.Tx.Find(key); e.Exists() {
			e.Delete()
			count++
		}
	}
	s.integer(count)
}

func (s *session) exists(args [][]byte) {
	s.w.Tx.Lock(args[1:], 1)
	var count int64
	for _, key := range args[1:] {
		if e := s.w.Tx.Find(key); e.Exists() {
			if count++; s.command.name == "touch" {
				e.Use()
			}
		}
	}
	s.integer(count)
}

func (s *session) typeOf(args [][]byte) {
	if s.w.Tx.Find(args[1]).Exists() {
		s.raw("+string\r\n")
	} else {
		s.raw("+none\r\n")
	}
}

// copyValue copies a value into the scratch buffer, so that it outlasts its entry.
func (s *session) copyValue(e *store.Entry) []byte {
	s.w.Scratch = append(s.w.Scratch[:0], e.Value()...)
	s.w.Tx.AddWork(len(s.w.Scratch))
	return s.w.Scratch
}

// duplicate copies an item of the session's database to a key of db, unless the
// item is missing, or that key exists and replace is false. The caller has locked both keys.
func (s *session) duplicate(from, to []byte, db store.Database, replace bool) (copied bool, _ error) {
	source := s.w.Tx.Find(from)
	if !source.Exists() {
		return false, nil
	}
	value, attributes := s.copyValue(source), source.Attributes()
	s.w.Tx.Select(db)
	defer s.w.Tx.Select(s.db)
	target := s.w.Tx.Find(to)
	if target.Exists() && !replace {
		return false, nil
	}
	return true, target.Set(value, attributes)
}

func (s *session) rename(args [][]byte) {
	from, to, replace := args[1], args[2], s.command.name == "rename"
	if s.w.Tx.Lock(args[1:], 1); !s.w.Tx.Find(from).Exists() {
		s.fail("ERR no such key")
		return
	}
	moved, err := s.duplicate(from, to, s.db, replace && !bytes.Equal(from, to))
	if !s.succeeded(err) {
		return
	}
	if moved {
		s.w.Tx.Find(from).Delete()
	}
	if replace {
		s.ok()
	} else {
		s.boolean(moved)
	}
}

func (s *session) copy(args [][]byte) {
	db, replace := s.db, false
	for options := args[3:]; len(options) > 0; options = options[1:] {
		switch {
		case is(options[0], "replace"):
			replace = true
		case is(options[0], "db") && len(options) > 1:
			var ok bool
			if db, ok = s.database(options[1]); !ok {
				return
			}
			options = options[1:]
		default:
			s.fail(syntaxError)
			return
		}
	}
	if db == s.db && bytes.Equal(args[1], args[2]) {
		s.fail(sameObject)
		return
	}
	s.w.Tx.Lock(args[1:3], 1)
	if copied, err := s.duplicate(args[1], args[2], db, replace); s.succeeded(err) {
		s.boolean(copied)
	}
}

// matching appends the keys that accept takes, with no array around them.
func (s *session) matching(from store.Cursor, count int, accept func(key []byte) bool) (next store.Cursor, found int64) {
	next = s.w.Tx.Scan(from, count, func(key []byte) {
		if !s.overflowed && accept(key) {
			s.bulk(key)
			found++
		}
	})
	return next, found
}

func (s *session) keys(args [][]byte) {
	if !s.arePatterns(args[1]) {
		return
	}
	start := len(s.w.Out)
	_, found := s.matching(0, math.MaxInt, func(key []byte) bool { return matchGlob(args[1], key) })
	s.w.Out = slices.Insert(s.w.Out, start, appendCount(nil, '*', found)...)
}

func (s *session) scan(args [][]byte) {
	cursor, err := strconv.ParseUint(string(args[1]), 10, 64)
	if err != nil {
		s.fail("ERR invalid cursor")
		return
	}
	pattern, count, wantsStrings := []byte("*"), int64(10), true
	for options := args[2:]; len(options) > 0; options = options[2:] {
		valid := len(options) > 1
		switch {
		case valid && is(options[0], "match"):
			pattern = options[1]
		case valid && is(options[0], "type"):
			wantsStrings = is(options[1], "string")
		case valid && is(options[0], "count"):
			if count, valid = s.number(options[1]); !valid {
				return
			}
		default:
			valid = false
		}
		if !valid || count < 1 {
			s.fail(syntaxError)
			return
		}
	}
	if !s.arePatterns(pattern) {
		return
	}
	start := len(s.w.Out)
	next, found := s.matching(store.Cursor(cursor), int(count), func(key []byte) bool { return wantsStrings && matchGlob(pattern, key) })
	digits := strconv.FormatUint(uint64(next), 10)
	head := append(appendCount([]byte("*2\r\n"), '$', int64(len(digits))), digits+"\r\n"...)
	s.w.Out = slices.Insert(s.w.Out, start, appendCount(head, '*', found)...)
}

func (s *session) randomkey([][]byte) {
	if key, found := s.w.Tx.RandomKey(); found {
		s.bulk(key)
	} else {
		s.null()
	}
}
