package memcache

import (
	"math"
	"slices"
	"strconv"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

// These are the commands of the text protocol that came before the meta commands.

func (s *session) retrieve(keys []byte, touching, withCAS bool) {
	key, keys := cutWord(keys)
	if len(key) == 0 {
		s.line(unknown)
		return
	}
	var exptime int64
	if touching {
		var ok bool
		if exptime, ok = parseSigned(key); !ok {
			s.line(badExptime)
			return
		}
		key, keys = cutWord(keys)
	}
	for ; len(key) > 0; key, keys = cutWord(keys) {
		if failure := s.retrieveOne(key, exptime, touching, withCAS); failure != "" {
			s.w.Truncate(s.replyStart)
			s.line(failure)
			return
		}
		s.w.Tx.Done()
	}
	s.line("END")
}

func (s *session) retrieveOne(key []byte, exptime int64, touching, withCAS bool) (failure string) {
	if len(key) > maxKey {
		return badFormat
	}
	var e *store.Entry
	var err error
	if !touching {
		e = s.w.Tx.Read(key)
	} else if e, err = s.touch(key, exptime); e == nil {
		return serverError(err)
	}
	if !e.Exists() {
		return ""
	}
	value := e.Value()
	if s.w.Size()+len(value)-s.replyStart > protocol.MaxReply {
		return "SERVER_ERROR out of memory writing get response"
	}
	out := append(append(s.w.Out, "VALUE "...), key...)
	out = strconv.AppendUint(append(out, ' '), uint64(e.Attributes().Flags), 10)
	out = strconv.AppendInt(append(out, ' '), int64(len(value)), 10)
	if withCAS {
		out = strconv.AppendUint(append(out, ' '), e.Version(), 10)
	}
	if out = append(out, '\r', '\n'); len(value) < protocol.MinShared {
		s.w.Out = append(append(out, value...), '\r', '\n')
		return ""
	}
	s.w.Out = out
	s.w.AppendValue(e)
	s.raw("\r\n")
	return ""
}

func parseSize(text []byte) (int, bool) {
	size, ok := parseSigned(text)
	return int(size), ok && 0 <= size && size <= math.MaxInt32-2
}

// takeValue finds c's value. If there is none to store, it has answered, or the value is incomplete.
func (s *session) takeValue(c *storage, size int, following []byte) (data int, complete, ok bool) {
	switch {
	case size > store.MaxValue || size > protocol.MaxBeforeAuth && !s.trusted():
		s.dropOutdated(c)
		s.line(serverError(store.ErrValueTooLarge))
		s.skipped = size + 2
		return 0, true, false
	case len(following) < size+2:
		return size + 2, false, false
	case string(following[size:size+2]) != "\r\n":
		s.line(badChunk)
		return size + 2, true, false
	}
	c.value = following[:size]
	return size + 2, true, true
}

func (s *session) textStore(c storage, line, following []byte) (data int, complete bool) {
	args, required, casOK := s.split(line), 4, true
	if c.compare {
		required++
	}
	if !s.takesKey(args, required, required+1) {
		return 0, true
	}
	flags, flagsOK := parseFlags(args[1])
	exptime, exptimeOK := parseSigned(args[2])
	size, sizeOK := parseSize(args[3])
	if c.compare {
		c.cas, casOK = parseUnsigned(args[4])
	}
	if !flagsOK || !exptimeOK || !sizeOK || !casOK {
		s.line(badFormat)
		return 0, true
	}
	c.key, c.flags, c.exptime = args[0], flags, exptime
	data, complete, ok := s.takeValue(&c, size, following)
	switch {
	case !ok:
	case s.trusted():
		_, err := s.store(&c)
		s.outcome(err, "STORED")
	case s.login(c.value, " "): // the first set carries "user password"
		s.line("STORED")
	default:
		s.line("CLIENT_ERROR authentication failure")
	}
	return data, complete
}

func (s *session) textArithmetic(args [][]byte, decrement bool) {
	if !s.takesKey(args, 2, 3) {
		return
	}
	delta, ok := parseUnsigned(args[1])
	if !ok {
		s.line("CLIENT_ERROR invalid numeric delta argument")
		return
	}
	_, result, err := s.calculate(&arithmetic{key: args[0], decrement: decrement, delta: delta})
	if err == nil && !s.noreply {
		s.w.Out = strconv.AppendUint(s.w.Out, result, 10)
	}
	s.outcome(err, "")
}

func (s *session) textDelete(args [][]byte) {
	if !s.takes(args, 1, 3) {
		return
	}
	options := args[1:]
	s.noreply = s.noreply && len(options) > 0
	if s.noreply {
		options = options[:len(options)-1]
	}
	switch {
	case len(options) > 1 || len(options) == 1 && string(options[0]) != "0": // old clients send a time of 0
		s.line(badFormat + ".  Usage: delete <key> [noreply]")
	case len(args[0]) > maxKey:
		s.line(badFormat)
	default:
		s.outcome(s.delete(args[0], 0, false), "DELETED")
	}
}

func (s *session) textTouch(args [][]byte) {
	if !s.takesKey(args, 2, 3) {
		return
	}
	if exptime, ok := parseSigned(args[1]); ok {
		_, err := s.touch(args[0], exptime)
		s.outcome(err, "TOUCHED")
	} else {
		s.line(badExptime)
	}
}

func (s *session) textFlush(args [][]byte) {
	if !s.takes(args, 0, 2) {
		return
	}
	exptime, ok := int64(0), true
	if len(args) == 2 || len(args) == 1 && !s.noreply {
		exptime, ok = parseSigned(args[0])
	}
	if ok {
		s.outcome(s.flush(exptime), "OK")
	} else {
		s.line(badExptime)
	}
}

// verbosity changes nothing: there is no log of commands.
func (s *session) verbosity(level []byte) {
	if _, ok := parseUnsigned(level); ok {
		s.line("OK")
	} else {
		s.line(badFormat)
	}
}

func (s *session) textStats(args [][]byte) {
	group := slices.Concat(args[:min(len(args), 1)]...)
	stats, known := s.stats(string(group))
	for _, stat := range stats {
		s.line("STAT " + stat.name + " " + stat.value)
	}
	switch {
	case !known:
		s.line(unknown)
	case string(group) == "reset":
		s.line("RESET")
	default:
		s.line("END")
	}
}
