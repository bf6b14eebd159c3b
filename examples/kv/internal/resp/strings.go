package resp

import "github.com/duet/duet/examples/kv/internal/store"

func (s *session) get(args [][]byte) { s.value(s.w.Tx.Read(args[1])) }

// setOptions are those of SET and GETEX.
type setOptions struct {
	nx, xx, get, keepTTL, persist bool
	timed                         bool
	unit                          timeUnit
	amount                        []byte
	expires                       int64
}

// parseOptions answers with an error if they are wrong.
func (s *session) parseOptions(o *setOptions, args [][]byte, forSet bool) (ok bool) {
	for ; len(args) > 0; args = args[1:] {
		unit, timed := unitNamed(args[0])
		switch arg := args[0]; {
		case timed && len(args) > 1 && !o.keepTTL && !o.persist && (!o.timed || o.unit == unit):
			o.timed, o.unit, o.amount, args = true, unit, args[1], args[1:]
		case forSet && is(arg, "nx") && !o.xx:
			o.nx = true
		case forSet && is(arg, "xx") && !o.nx:
			o.xx = true
		case forSet && is(arg, "get"):
			o.get = true
		case forSet && is(arg, "keepttl") && !o.timed:
			o.keepTTL = true
		case !forSet && is(arg, "persist") && !o.timed:
			o.persist = true
		default:
			s.fail(syntaxError)
			return false
		}
	}
	return true
}

// resolveExpiry answers with an error if the time is wrong.
func (s *session) resolveExpiry(o *setOptions) (ok bool) {
	if !o.timed {
		return true
	}
	amount, ok := s.number(o.amount)
	if !ok {
		return false
	}
	o.expires, ok = s.deadline(amount, o.unit)
	if !ok || amount <= 0 {
		s.failExpiry()
		return false
	}
	return true
}

func (s *session) set(args [][]byte) {
	if len(args) == 3 {
		if s.succeeded(s.w.Tx.Find(args[1]).Set(args[2], store.Attributes{})) {
			s.ok()
		}
	} else if o := new(setOptions); s.parseOptions(o, args[3:], true) {
		s.setWith(args[1], args[2], o)
	}
}

func (s *session) setWith(key, value []byte, o *setOptions) {
	if !s.resolveExpiry(o) {
		return
	}
	e, start := s.w.Tx.Find(key), len(s.w.Out)
	wanted := !o.nx && !o.xx || o.xx == e.Exists()
	switch {
	case o.get:
		s.value(e)
	case wanted:
		s.ok()
	default:
		s.null()
	}
	if !wanted {
		return
	}
	if o.keepTTL {
		o.expires = e.Attributes().Expires
	}
	if err := e.Set(value, store.Attributes{Expires: o.expires}); err != nil {
		s.w.Truncate(start)
		s.succeeded(err)
	}
}

func setex(unit timeUnit) func(*session, [][]byte) {
	return func(s *session, args [][]byte) {
		s.setWith(args[1], args[3], &setOptions{timed: true, unit: unit, amount: args[2]})
	}
}

func (s *session) getset(args [][]byte) { s.setWith(args[1], args[2], &setOptions{get: true}) }

func (s *session) getdel(args [][]byte) {
	e := s.w.Tx.Read(args[1])
	if s.value(e); e.Exists() {
		e.Delete()
	}
}

func (s *session) getex(args [][]byte) {
	var o setOptions
	if !s.parseOptions(&o, args[2:], false) {
		return
	}
	e := s.w.Tx.Read(args[1])
	if !e.Exists() {
		s.null()
		return
	}
	if !s.resolveExpiry(&o) {
		return
	}
	var err error
	start := len(s.w.Out)
	if s.value(e); o.timed { // the value first, as this may delete it
		err = s.expireEntry(e, o.expires)
	} else if o.persist && e.Attributes().Expires != 0 {
		err = e.SetExpiry(0)
	}
	if err != nil {
		s.w.Truncate(start)
		s.succeeded(err)
	}
}

func (s *session) mget(args [][]byte) {
	s.w.Tx.Lock(args[1:], 1)
	s.array(len(args) - 1)
	for _, key := range args[1:] {
		s.value(s.w.Tx.Read(key))
	}
}

// lockPairs answers with an error if a key has no value.
func (s *session) lockPairs(pairs [][]byte) bool {
	if len(pairs)%2 != 0 {
		s.fail(wrongArity(s.command.name))
		return false
	}
	s.w.Tx.Lock(pairs, 2)
	return true
}

func (s *session) mset(args [][]byte) {
	if s.lockPairs(args[1:]) && s.succeeded(s.w.Tx.SetPairs(args[1:])) {
		s.ok()
	}
}

func (s *session) msetnx(args [][]byte) {
	if !s.lockPairs(args[1:]) {
		return
	}
	for i := 1; i < len(args); i += 2 {
		if s.w.Tx.Find(args[i]).Exists() {
			s.boolean(false)
			return
		}
	}
	if s.succeeded(s.w.Tx.SetPairs(args[1:])) {
		s.boolean(true)
	}
}

func (s *session) append(args [][]byte) {
	if e := s.w.Tx.Find(args[1]); s.succeeded(e.Patch(len(e.Value()), args[2])) {
		s.integer(int64(len(e.Value())))
	}
}

func (s *session) strlen(args [][]byte) { s.integer(int64(len(s.w.Tx.Read(args[1]).Value()))) }

func (s *session) getrange(args [][]byte) {
	first, ok := s.number(args[2])
	if !ok {
		return
	}
	last, ok := s.number(args[3])
	if !ok {
		return
	}
	value := s.w.Tx.Read(args[1]).Value()
	size, backwards := int64(len(value)), first < 0 && last < first
	if first < 0 {
		first = max(0, first+size)
	}
	if last < 0 {
		last = max(0, last+size)
	}
	if last = min(last, size-1); backwards || first > last {
		s.bulk(nil)
	} else {
		s.bulk(value[first : last+1])
	}
}

func (s *session) setrange(args [][]byte) {
	offset, ok := s.number(args[2])
	if !ok {
		return
	}
	if offset < 0 {
		s.fail("ERR offset is out of range")
		return
	}
	e := s.w.Tx.Find(args[1])
	if len(args[3]) == 0 || s.succeeded(e.Patch(int(min(offset, store.MaxValue)), args[3])) {
		s.integer(int64(len(e.Value())))
	}
}
