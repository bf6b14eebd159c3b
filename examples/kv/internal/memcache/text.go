package memcache

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

const (
	maxLine          = 16 << 10
	maxRetrievalLine = 16 << 20
	maxWords         = 24 // of a command that is no retrieval; the last takes the rest
)

// Errors that several commands give, in memcached's words.
const (
	unknown         = "ERROR"
	badFormat       = "CLIENT_ERROR bad command line format"
	badExptime      = "CLIENT_ERROR invalid exptime argument"
	badChunk        = "CLIENT_ERROR bad data chunk"
	unauthenticated = "CLIENT_ERROR unauthenticated"
)

func serverError(err error) string {
	switch {
	case errors.Is(err, store.ErrValueTooLarge):
		return "SERVER_ERROR object too large for cache"
	case errors.Is(err, store.ErrNoMemory):
		return "SERVER_ERROR out of memory storing object"
	}
	return "SERVER_ERROR " + err.Error()
}

func (s *session) line(text string) {
	if !s.noreply {
		s.w.Out = append(append(s.w.Out, text...), '\r', '\n')
	}
}

// outcome answers with success, or with what err means.
func (s *session) outcome(err error, success string) {
	switch {
	case err == nil:
		s.line(success)
	case errors.Is(err, errNotStored):
		s.line("NOT_STORED")
	case errors.Is(err, errExists):
		s.line("EXISTS")
	case errors.Is(err, errNotFound):
		s.line("NOT_FOUND")
	case errors.Is(err, errNotNumeric):
		s.line("CLIENT_ERROR cannot increment or decrement non-numeric value")
	default:
		s.line(serverError(err))
	}
}

func cutWord(line []byte) (word, rest []byte) {
	for len(line) > 0 && line[0] == ' ' {
		line = line[1:]
	}
	if end := bytes.IndexByte(line, ' '); end >= 0 {
		return line[:end], line[end+1:]
	}
	return line, nil
}

func (s *session) split(line []byte) [][]byte {
	words := s.w.Args[:0]
	for word, rest := cutWord(line); len(word) > 0 && len(words) < maxWords; word, rest = cutWord(rest) {
		words = append(words, word)
	}
	s.w.Args = words
	return words
}

func (s *session) lineLimit(in []byte) int {
	switch name, _ := cutWord(in[:maxLine]); string(name) {
	case "get", "gets", "gat", "gats":
		if s.trusted() {
			return maxRetrievalLine
		}
	}
	return maxLine
}

func (s *session) executeText(in []byte) (used int) {
	s.noreply = false
	end := bytes.IndexByte(in[s.searched:], '\n')
	length := s.searched + end
	if end < 0 {
		length = len(in)
	}
	if length > maxLine && length > s.lineLimit(in) {
		s.line("CLIENT_ERROR line too long")
		s.w.Hangup = true
		return len(in)
	}
	if end < 0 {
		s.searched = len(in)
		return 0
	}
	s.searched = 0
	name, rest := cutWord(bytes.TrimSuffix(in[:length], []byte{'\r'}))
	data, complete := s.textCommand(name, rest, in[length+1:])
	if used = length + 1 + data; !complete {
		s.awaited = used
		return 0
	}
	return used
}

// textCommand returns how much of what follows the line belongs to the command.
func (s *session) textCommand(name, rest, following []byte) (data int, complete bool) {
	if !s.trusted() && string(name) != "set" {
		s.refuse(s.split(rest), unauthenticated)
		return 0, true
	}
	switch string(name) {
	case "get", "gets", "gat", "gats":
		s.retrieve(rest, name[1] == 'a', len(name) == 4)
	case "set":
		return s.textStore(storage{mode: modeSet}, rest, following)
	case "add":
		return s.textStore(storage{mode: modeAdd}, rest, following)
	case "replace":
		return s.textStore(storage{mode: modeReplace}, rest, following)
	case "append":
		return s.textStore(storage{mode: modeAppend}, rest, following)
	case "prepend":
		return s.textStore(storage{mode: modePrepend}, rest, following)
	case "cas":
		return s.textStore(storage{compare: true}, rest, following)
	case "ms":
		return s.metaSet(s.split(rest), following)
	default:
		s.lineCommand(name, s.split(rest))
	}
	return 0, true
}

func (s *session) lineCommand(name []byte, args [][]byte) {
	switch string(name) {
	case "mg":
		s.metaGet(args)
	case "md":
		s.metaDelete(args)
	case "ma":
		s.metaArithmetic(args)
	case "me":
		s.metaDebug(args)
	case "mn":
		s.line("MN")
	case "incr", "decr":
		s.textArithmetic(args, name[0] == 'd')
	case "delete":
		s.textDelete(args)
	case "touch":
		s.textTouch(args)
	case "flush_all":
		s.textFlush(args)
	case "stats":
		s.textStats(args)
	case "verbosity":
		if s.takes(args, 1, 2) {
			s.verbosity(args[0])
		}
	case "version":
		s.line("VERSION " + version)
	case "quit":
		s.w.Hangup = true
	case "shutdown":
		s.line("ERROR: shutdown not enabled")
	case "cache_memlimit", "slabs", "lru", "lru_crawler", "watch", "extstore", "refresh_certs":
		if s.takes(args, 0, maxWords) {
			s.line("SERVER_ERROR " + string(name) + " is not supported: it concerns memcached's own workings")
		}
	default:
		s.refuse(args, unknown)
	}
}

// refuse hangs up on a browser that a web page has aimed here: commands may follow in the body.
func (s *session) refuse(args [][]byte, text string) {
	if len(args) > 0 && bytes.HasPrefix(args[len(args)-1], []byte("HTTP/")) {
		s.w.Hangup = true
	} else {
		s.line(text)
	}
}

// takes checks the number of arguments, and notes a noreply at their end.
func (s *session) takes(args [][]byte, least, most int) bool {
	if len(args) < least || len(args) > most {
		s.line(unknown)
		return false
	}
	s.noreply = len(args) > 0 && string(args[len(args)-1]) == "noreply"
	return true
}

// takesKey is takes for a command that starts with a key.
func (s *session) takesKey(args [][]byte, least, most int) bool {
	if !s.takes(args, least, most) {
		return false
	}
	if len(args[0]) > maxKey {
		s.line(badFormat)
	}
	return len(args[0]) <= maxKey
}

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
			s.w.Out = s.w.Out[:s.replyStart]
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
	if len(s.w.Out)+len(value)-s.replyStart > protocol.MaxReply {
		return "SERVER_ERROR out of memory writing get response"
	}
	out := append(append(s.w.Out, "VALUE "...), key...)
	out = strconv.AppendUint(append(out, ' '), uint64(e.Attributes().Flags), 10)
	out = strconv.AppendInt(append(out, ' '), int64(len(value)), 10)
	if withCAS {
		out = strconv.AppendUint(append(out, ' '), e.Version(), 10)
	}
	s.w.Out = append(append(append(out, '\r', '\n'), value...), '\r', '\n')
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
	if s.noreply = s.noreply && len(options) > 0; s.noreply {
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
