package memcache

import (
	"bytes"
	"errors"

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

// refuse answers with an error. If the line is an HTTP request it closes the connection instead,
// because a web page can make a browser send commands in the body.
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
