package resp

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

const (
	maxArguments           = 4 << 20
	maxArgumentsBeforeAuth = 10
	maxInline              = 64 << 10
	maxCountLine           = 32 // a marker, a 64-bit number and CRLF fit
)

// The texts are Redis's, after "Protocol error: ".
var (
	errArgumentCount = errors.New("invalid multibulk length")
	errBulkLength    = errors.New("invalid bulk length")
	errEarlyCount    = errors.New("unauthenticated multibulk length")
	errEarlyLength   = errors.New("unauthenticated bulk length")
	errLongInline    = errors.New("too big inline request")
	errQuotes        = errors.New("unbalanced quotes in request")
	errLongRequest   = errors.New("request exceeds maximum allowed size (256 MiB)")
)

// A parser remembers how far it has checked a request that is arriving in
// pieces. It goes over the whole once more, when the last piece is there.
type parser struct {
	checked int
	left    int // arguments from there on
}

// parse appends the arguments of the first request of in. If used is 0, it is incomplete.
func (p *parser) parse(args [][]byte, in []byte, trusted bool) (_ [][]byte, used int, err error) {
	if in[0] != '*' {
		return p.parseInline(args, in)
	}
	if p.checked > 0 {
		if _, used, err = p.arguments(nil, in, trusted, false); used == 0 {
			return args, 0, err
		}
	}
	count, next, ok := parseShortCount(in, 1)
	if !ok {
		count, next, ok = parseCount(in, 1)
	}
	switch {
	case !ok || count > maxArguments:
		return args, 0, errArgumentCount
	case count > maxArgumentsBeforeAuth && !trusted:
		return args, 0, errEarlyCount
	case next == 0:
		return args, 0, nil
	}
	p.checked, p.left = next, count
	return p.arguments(args, in, trusted, true)
}

func (p *parser) arguments(args [][]byte, in []byte, trusted, collect bool) (_ [][]byte, used int, _ error) {
	at, left := p.checked, p.left
	for ; left > 0 && at < len(in); left-- {
		if in[at] != '$' {
			return args, 0, fmt.Errorf("expected '$', got '%s'", in[at:at+1])
		}
		size, start, ok := parseShortCount(in, at+1)
		if !ok {
			size, start, ok = parseCount(in, at+1)
		}
		switch {
		case !ok || uint(size) > store.MaxValue:
			return args, 0, errBulkLength
		case size > protocol.MaxBeforeAuth && !trusted:
			return args, 0, errEarlyLength
		case start+size > protocol.MaxRequest:
			return args, 0, errLongRequest
		}
		end := start + size
		if start == 0 || end+2 > len(in) {
			break
		}
		if collect {
			args = append(args, in[start:end:end])
		}
		at = end + 2 // as in Redis, whatever these two are
	}
	if left > 0 {
		p.checked, p.left = at, left
		return args, 0, nil
	}
	*p = parser{}
	return args, at, nil
}

// parseShortCount is parseCount for one digit, as in the number of a command's
// arguments and the length of its name. It is small enough to be inlined.
func parseShortCount(in []byte, start int) (count, next int, ok bool) {
	if start+2 < len(in) && in[start+1] == '\r' && in[start]-'0' <= 9 {
		return int(in[start] - '0'), start + 3, true
	}
	return 0, 0, false
}

// parseCount reads a number and CRLF at start. If next is 0, they are incomplete.
func parseCount(in []byte, start int) (count, next int, ok bool) {
	at := start
	for ; at < len(in) && in[at]-'0' <= 9 && at < start+9; at++ {
		count = 10*count + int(in[at]-'0')
	}
	if at > start && at+1 < len(in) && in[at] == '\r' && (in[start] != '0' || at == start+1) {
		return count, at + 2, true
	}
	line := in[start:min(len(in), start+maxCountLine)]
	end := bytes.IndexByte(line, '\r')
	if end < 0 || start+end+1 == len(in) {
		return 0, 0, end >= 0 || len(line) < maxCountLine
	}
	n, ok := parseInt(line[:end])
	return int(n), start + end + 2, ok
}

// parseInt accepts only what formatting the number would give back, as Redis does.
func parseInt(text []byte) (n int64, ok bool) {
	digits, negative := bytes.CutPrefix(text, []byte{'-'})
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var magnitude uint64
	for _, b := range digits {
		if b-'0' > 9 {
			return 0, false
		}
		magnitude = 10*magnitude + uint64(b-'0')
	}
	if negative {
		return -int64(magnitude), magnitude <= -math.MinInt64
	}
	return int64(magnitude), magnitude <= math.MaxInt64
}
