package memcache

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

const (
	metaLetters  = "NTRlOPLkscthuvqfbFCMJDI"
	maxMetaFlags = 17
	maxOpaque    = 32 // with its letter
	badToken     = "CLIENT_ERROR bad token in command line format"
)

// A meta is a meta command's key and flags.
type meta struct {
	sentKey, key []byte
	flags        [][]byte
	given        uint64 // a bit per letter

	ttl, vivify, recache int64
	cas, delta, initial  uint64
	clientFlags          uint32
	mode                 byte
}

func (m *meta) has(letter byte) bool { return m.given&(1<<(letter-'A')) != 0 }

func (m *meta) parse(key []byte, flags [][]byte) (failure string) {
	m.sentKey, m.key, m.flags, m.delta = key, key, flags, 1
	for _, flag := range flags {
		letter, token := flag[0], flag[1:]
		if strings.IndexByte(metaLetters, letter) < 0 {
			return "CLIENT_ERROR invalid flag"
		}
		if m.has(letter) {
			return "CLIENT_ERROR duplicate flag"
		}
		m.given |= 1 << (letter - 'A')
		if why := m.parseToken(letter, token); why != "" {
			failure = why
		}
	}
	return failure
}

func (m *meta) parseToken(letter byte, token []byte) (failure string) {
	ok := true
	switch failure = badToken; letter {
	case 'T':
		m.ttl, ok = parseSigned(token)
	case 'N':
		m.vivify, ok = parseSigned(token)
	case 'R':
		m.recache, ok = parseSigned(token)
	case 'C':
		m.cas, ok = parseUnsigned(token)
	case 'F':
		m.clientFlags, ok = parseFlags(token)
		failure = badFormat
	case 'D':
		m.delta, ok = parseUnsigned(token)
	case 'J':
		m.initial, ok = parseUnsigned(token)
	case 'O':
		ok, failure = len(token) < maxOpaque, "CLIENT_ERROR opaque token too long"
	case 'M':
		if ok, failure = len(token) == 1, "CLIENT_ERROR incorrect length for M token"; ok {
			m.mode = token[0]
		}
	case 'b':
		var err error
		m.key, err = base64.StdEncoding.AppendDecode(nil, m.sentKey)
		ok, failure = err == nil && len(m.key) > 0, "CLIENT_ERROR error decoding key"
	}
	if ok {
		return ""
	}
	return failure
}

// parseMeta answers with an error if the key or flags are wrong. memcached explains a bad flag only to some commands.
func (s *session) parseMeta(m *meta, args [][]byte, firstFlag int, explain bool) bool {
	failure := badFormat
	switch {
	case len(args) == 0:
		failure = unknown
	case len(args[0]) > maxKey:
	case len(args)-1 > maxMetaFlags:
		failure = "CLIENT_ERROR options flags are too long"
	default:
		if failure = m.parse(args[0], args[firstFlag:]); failure != "" && !explain {
			failure = "CLIENT_ERROR invalid or duplicate flag"
		}
	}
	if failure != "" {
		s.line(failure)
	}
	return failure == ""
}

// returnValues are the values that flags can ask for.
type returnValues struct {
	cas                           uint64
	flags, size, ttl, idle, fetch int64
}

// appendFlags answers those of m's flags that are among letters, in the order in which they came.
func (s *session) appendFlags(m *meta, letters string, f returnValues) {
	out := s.w.Out
	for _, flag := range m.flags {
		if strings.IndexByte(letters, flag[0]) < 0 {
			continue
		}
		switch out = append(out, ' ', flag[0]); flag[0] {
		case 'O':
			out = append(out, flag[1:]...)
		case 'k':
			if out = append(out, m.sentKey...); m.has('b') {
				out = append(out, " b"...)
			}
		case 'c':
			out = strconv.AppendUint(out, f.cas, 10)
		case 'f':
			out = strconv.AppendInt(out, f.flags, 10)
		case 's':
			out = strconv.AppendInt(out, f.size, 10)
		case 't':
			out = strconv.AppendInt(out, f.ttl, 10)
		case 'l':
			out = strconv.AppendInt(out, f.idle, 10)
		case 'h':
			out = strconv.AppendInt(out, f.fetch, 10)
		}
	}
	s.w.Out = out
}

func (s *session) raw(text string) { s.w.Out = append(s.w.Out, text...) }

// metaOutcome answers a command that returns no value.
func (s *session) metaOutcome(m *meta, err error, letters string, f returnValues) {
	switch {
	case err == nil && m.has('q'):
		return
	case err == nil:
		s.raw("HD")
	case errors.Is(err, errNotStored):
		s.raw("NS")
	case errors.Is(err, errExists):
		s.raw("EX")
	case errors.Is(err, errNotFound):
		s.raw("NF")
	default:
		s.outcome(err, "")
		return
	}
	s.appendFlags(m, letters, f)
	s.line("")
}

func (s *session) metaHead(m *meta, size int) {
	if m.has('v') {
		s.w.Out = strconv.AppendInt(append(s.w.Out, "VA "...), int64(size), 10)
	} else {
		s.raw("HD")
	}
}

// applyTimes applies the flags T and R, and returns the value for the flag t. Each flag sees the
// effect of those before it.
func (s *session) applyTimes(m *meta, e *store.Entry) (ttl int64, dueForRefresh bool, _ error) {
	for _, flag := range m.flags {
		switch flag[0] {
		case 'T':
			if err := e.SetExpiry(s.deadline(m.ttl)); err != nil {
				return 0, false, err
			}
		case 't':
			ttl = s.secondsLeft(e)
		case 'R':
			expires := e.Attributes().Expires
			dueForRefresh = expires != 0 && expires < s.deadline(m.recache)
		}
	}
	return ttl, dueForRefresh, nil
}

func (s *session) metaGet(args [][]byte) {
	var m meta
	if !s.parseMeta(&m, args, 1, true) {
		return
	}
	e := s.w.Tx.Find(m.key)
	e.Tally(store.GetHits)
	created := !e.Exists() && m.has('N')
	var err error
	if created || e.Exists() && m.has('T') {
		err = s.w.Admit(protocol.Storing)
	}
	if created && err == nil {
		err = e.Set(nil, store.Attributes{Expires: s.deadline(m.vivify)})
	}
	switch {
	case err != nil:
		s.outcome(err, "")
	case e.Exists():
		s.metaHit(&m, e, created)
	case !m.has('q'):
		s.raw("EN")
		s.appendFlags(&m, "Ok", returnValues{})
		s.line("")
	}
}

func (s *session) metaHit(m *meta, e *store.Entry, created bool) {
	a := e.Attributes()
	ttl, due, err := s.applyTimes(m, e)
	if err != nil {
		s.outcome(err, "")
		return
	}
	f := returnValues{cas: e.Version(), flags: int64(a.Flags), size: int64(len(e.Value())), ttl: ttl, idle: e.Idle()}
	if a.Marks&store.Fetched != 0 {
		f.fetch = 1
	}
	s.metaHead(m, len(e.Value()))
	s.appendFlags(m, "Okcfstlh", f)
	claimed, stale := a.Marks&store.Claimed != 0, a.Marks&store.Stale != 0
	if claimed {
		s.raw(" Z")
	}
	if stale {
		s.raw(" X")
	}
	if !claimed && (created || stale || due) {
		s.raw(" W")
		e.Claim()
	}
	if s.line(""); m.has('v') {
		s.w.AppendValue(e)
		s.line("")
	}
	if !m.has('u') {
		e.Use()
	}
}

func (s *session) metaSet(args [][]byte, following []byte) (data int, complete bool) {
	if len(args) == 0 {
		s.line(unknown)
		return 0, true
	}
	size, ok := 0, false
	if len(args) > 1 {
		size, ok = parseSize(args[1])
	}
	if !ok {
		s.line(badFormat)
		return 0, true
	}
	var m meta
	if !s.parseMeta(&m, args, 2, true) {
		s.skipped = size + 2
		return 0, true
	}
	mode := int(modeSet)
	if m.has('M') {
		if mode = strings.IndexByte("SERAP", m.mode); mode < 0 { // in the order of storeMode
			s.line("CLIENT_ERROR invalid mode for ms M token")
			s.skipped = size + 2
			return 0, true
		}
	}
	c := storage{mode: storeMode(mode), key: m.key, flags: m.clientFlags, exptime: m.ttl, cas: m.cas, compare: m.has('C'), invalidate: m.has('I')}
	if data, complete, ok = s.takeValue(&c, size, following); ok {
		var f returnValues
		e, err := s.store(&c)
		if err == nil {
			f.cas = e.Version()
		}
		s.metaOutcome(&m, err, "Okc", f)
	}
	return data, complete
}

func (s *session) metaDelete(args [][]byte) {
	var m meta
	if !s.parseMeta(&m, args, 1, false) {
		return
	}
	e, err := s.findUnchanged(m.key, m.cas, m.has('C'))
	switch {
	case err != nil:
	case m.has('I'):
		if _, _, err = s.applyTimes(&m, e); err == nil {
			err = e.Invalidate()
		}
	default:
		e.Delete()
	}
	s.metaOutcome(&m, err, "Ok", returnValues{})
}

func (s *session) metaArithmetic(args [][]byte) {
	var m meta
	if !s.parseMeta(&m, args, 1, false) {
		return
	}
	if m.has('M') && strings.IndexByte("I+D-", m.mode) < 0 {
		s.line("CLIENT_ERROR invalid mode for ma M token")
		return
	}
	e, result, err := s.calculate(&arithmetic{
		key: m.key, decrement: m.mode == 'D' || m.mode == '-', delta: m.delta, cas: m.cas,
		create: m.has('N'), initial: m.initial, exptime: m.vivify,
	})
	var ttl int64
	if err == nil {
		ttl, _, err = s.applyTimes(&m, e)
	}
	if err != nil {
		s.metaOutcome(&m, err, "Ok", returnValues{})
		return
	}
	if !m.has('q') {
		s.w.Scratch = strconv.AppendUint(s.w.Scratch[:0], result, 10)
		s.metaHead(&m, len(s.w.Scratch))
		s.appendFlags(&m, "Okct", returnValues{cas: e.Version(), ttl: ttl})
		if s.line(""); m.has('v') {
			s.w.Out = append(append(s.w.Out, s.w.Scratch...), '\r', '\n')
		}
	}
}

func (s *session) metaDebug(args [][]byte) {
	var m meta
	if !s.parseMeta(&m, args, 1, true) {
		return
	}
	e := s.w.Tx.Find(m.key)
	if !e.Exists() {
		s.line("EN")
		return
	}
	fetched := "no"
	if e.Attributes().Marks&store.Fetched != 0 {
		fetched = "yes"
	}
	s.line(fmt.Sprintf("ME %s exp=%d la=%d cas=%d fetch=%s cls=1 size=%d", m.sentKey, s.secondsLeft(e), e.Idle(), e.Version(), fetched, e.Size()))
}
