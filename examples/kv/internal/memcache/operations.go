package memcache

import (
	"bytes"
	"errors"
	"math"
	"strconv"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

// How an operation ends short of success, apart from the errors of the store and the disk.
var (
	errNotStored  = errors.New("not stored")
	errExists     = errors.New("the item has changed")
	errNotFound   = errors.New("not found")
	errNotNumeric = errors.New("not a number")
)

const (
	// maxRelative is the most seconds that count from now, and not from 1970.
	maxRelative = 30 * 24 * 60 * 60
	longAgo     = 1
)

// deadline turns an exptime into Unix milliseconds.
func (s *session) deadline(exptime int64) int64 {
	switch {
	case exptime == 0:
		return 0
	case exptime < 0:
		return longAgo
	case exptime > maxRelative:
		return min(exptime, math.MaxInt64/1000) * 1000
	}
	return s.w.Tx.Now() + exptime*1000
}

// secondsLeft is -1 for an item that does not expire.
func (s *session) secondsLeft(e *store.Entry) int64 {
	expires := e.Attributes().Expires
	if expires == 0 {
		return -1
	}
	return (max(0, expires-s.w.Tx.Now()) + 999) / 1000
}

type storeMode uint8

const (
	modeSet storeMode = iota
	modeAdd
	modeReplace
	modeAppend
	modePrepend
)

// A storage is a storage command in any dialect.
type storage struct {
	mode       storeMode
	key, value []byte
	flags      uint32
	exptime    int64
	cas        uint64
	compare    bool
	invalidate bool // an older cas stores the value all the same, as stale
}

func (s *session) store(c *storage) (*store.Entry, error) {
	if err := s.w.Admit(protocol.Storing); err != nil {
		return nil, err
	}
	e := s.w.Tx.Find(c.key)
	e.Count(store.Sets)
	a := store.Attributes{Flags: c.flags, Expires: s.deadline(c.exptime)}
	switch {
	case c.mode >= modeAppend:
		return e, s.extend(e, c)
	case c.mode == modeAdd && e.Exists():
		e.Use()
		return e, errNotStored
	case c.mode == modeAdd:
	case c.compare && !e.Exists():
		e.Count(store.CASMisses)
		return e, errNotFound
	case c.compare && c.cas == e.Version():
		e.Count(store.CASHits)
	case c.compare && c.invalidate && c.cas < e.Version():
		old := e.Attributes()
		a.Expires, a.Marks = old.Expires, old.Marks&store.Claimed|store.Stale
	case c.compare:
		e.Count(store.CASConflicts)
		return e, errExists
	case c.mode == modeReplace && !e.Exists():
		return e, errNotStored
	}
	err := e.Set(c.value, a)
	if errors.Is(err, store.ErrNoMemory) && c.mode == modeSet && !c.compare && e.Exists() {
		e.Delete() // as memcached does: a cache must not go on serving the old value
	}
	return e, err
}

// dropOutdated deletes the old value when a set is refused for its size, as memcached does.
func (s *session) dropOutdated(c *storage) {
	if c.mode == modeSet && !c.compare && s.trusted() {
		_ = s.delete(c.key, 0, false) // the reply is about the size in any case
	}
}

func (s *session) extend(e *store.Entry, c *storage) error {
	switch {
	case !e.Exists():
		return errNotStored
	case c.cas != 0 && c.cas != e.Version():
		return errExists
	case c.mode == modeAppend:
		return e.Patch(len(e.Value()), c.value)
	}
	a := e.Attributes()
	a.Marks = 0
	s.w.Scratch = append(append(s.w.Scratch[:0], c.value...), e.Value()...)
	return e.Set(s.w.Scratch, a)
}

// findUnchanged looks up an item that is to be deleted, and checks its CAS token if compare is set.
func (s *session) findUnchanged(key []byte, cas uint64, compare bool) (*store.Entry, error) {
	if err := s.w.Admit(protocol.Deleting); err != nil {
		return nil, err
	}
	e := s.w.Tx.Find(key)
	switch e.Tally(store.DeleteHits); {
	case !e.Exists():
		return e, errNotFound
	case compare && cas != e.Version():
		return e, errExists
	}
	return e, nil
}

func (s *session) delete(key []byte, cas uint64, compare bool) error {
	e, err := s.findUnchanged(key, cas, compare)
	if err == nil {
		e.Delete()
	}
	return err
}

func (s *session) touch(key []byte, exptime int64) (*store.Entry, error) {
	if err := s.w.Admit(protocol.Storing); err != nil {
		return nil, err
	}
	e := s.w.Tx.Find(key)
	if e.Tally(store.TouchHits); !e.Exists() {
		return e, errNotFound
	}
	e.Use()
	if err := e.SetExpiry(s.deadline(exptime)); err != nil {
		return nil, err
	}
	return e, nil
}

// An arithmetic is an increment or decrement in any dialect.
type arithmetic struct {
	key       []byte
	decrement bool
	delta     uint64
	cas       uint64 // 0 is any
	// If create is set, a missing item gets these.
	create  bool
	initial uint64
	exptime int64
}

func (s *session) calculate(c *arithmetic) (_ *store.Entry, result uint64, _ error) {
	if err := s.w.Admit(protocol.Storing); err != nil {
		return nil, 0, err
	}
	e := s.w.Tx.Find(c.key)
	if c.decrement {
		e.Tally(store.DecrHits)
	} else {
		e.Tally(store.IncrHits)
	}
	a := e.Attributes()
	n, numeric := parseCounter(e.Value())
	switch {
	case !e.Exists() && c.create:
		result, a.Expires = c.initial, s.deadline(c.exptime)
	case !e.Exists():
		return e, 0, errNotFound
	case len(e.Value()) > 0 && c.cas != 0 && c.cas != e.Version():
		return e, 0, errExists
	case !numeric:
		return e, 0, errNotNumeric
	case c.decrement:
		result = n - min(n, c.delta)
	default:
		result = n + c.delta // wraps
	}
	text := strconv.AppendUint(s.w.Scratch[:0], result, 10)
	if len(text) > len(e.Value()) {
		a.Marks = 0
	}
	for len(text) < len(e.Value()) { // memcached never shortens a counter
		text = append(text, ' ')
	}
	s.w.Scratch = text
	return e, result, e.Set(text, a)
}

// parseCounter reads the first word of a value.
func parseCounter(value []byte) (uint64, bool) {
	const spaces = " \t\r\n\v\f"
	value = bytes.TrimLeft(value, spaces)
	if end := bytes.IndexAny(value, spaces+"\x00"); end >= 0 {
		value = value[:end]
	}
	return parseUnsigned(value)
}

func parseUnsigned(text []byte) (n uint64, ok bool) {
	if len(text) > 0 && text[0] == '+' {
		text = text[1:]
	}
	for _, b := range text {
		digit := uint64(b - '0')
		if digit > 9 || n > (math.MaxUint64-digit)/10 {
			return 0, false
		}
		n = 10*n + digit
	}
	return n, len(text) > 0
}

func parseSigned(text []byte) (int64, bool) {
	digits, negative := bytes.CutPrefix(text, []byte{'-'})
	n, ok := parseUnsigned(digits)
	if ok = ok && n <= math.MaxInt64; negative {
		return -int64(n), ok
	}
	return int64(n), ok
}

func parseFlags(text []byte) (uint32, bool) {
	n, ok := parseUnsigned(text)
	return uint32(n), ok && n <= math.MaxUint32
}

func (s *session) flush(exptime int64) error {
	if err := s.w.Admit(protocol.Deleting); err != nil {
		return err
	}
	if when := s.deadline(exptime); when > s.w.Tx.Now() {
		s.w.Tx.FlushAt(when)
	} else {
		s.w.Tx.Flush()
	}
	return nil
}
