package accesslog

import (
	"net/netip"
	"strconv"
	"time"
)

// An Entry is one request and its outcome. The log keeps none of the bytes.
type Entry struct {
	Client                          netip.Addr
	Time                            time.Time
	RequestLine, Referer, UserAgent []byte
	Status                          int
	BodyBytes                       int64
}

// appendTo writes the combined format. The user is always "-": nothing here checks one.
func (e *Entry) appendTo(b []byte) []byte {
	if e.Client.IsValid() {
		b = e.Client.AppendTo(b)
	} else {
		b = append(b, '-')
	}
	b = e.Time.AppendFormat(append(b, " - - ["...), "02/Jan/2006:15:04:05 -0700")
	b = appendQuoted(append(b, ']'), e.RequestLine)
	b = strconv.AppendInt(append(b, ' '), int64(e.Status), 10)
	b = strconv.AppendInt(append(b, ' '), e.BodyBytes, 10)
	return append(appendQuoted(appendQuoted(b, e.Referer), e.UserAgent), '\n')
}

// appendQuoted escapes as nginx does, so that a client can neither end the field nor send control
// codes to a terminal.
func appendQuoted(b, text []byte) []byte {
	const digits = "0123456789ABCDEF"
	if b = append(b, ' ', '"'); len(text) == 0 {
		b = append(b, '-')
	}
	for _, c := range text {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			b = append(b, '\\', 'x', digits[c>>4], digits[c&15])
		} else {
			b = append(b, c)
		}
	}
	return append(b, '"')
}
