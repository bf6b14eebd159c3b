package gnethello

import (
	"bytes"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

// What every request is answered with.
const (
	Body        = "Hello, world\n"
	ContentType = "text/plain; charset=utf-8"
)

// A reply is a variant of the one response. The zero value is the usual one.
type reply uint8

const (
	headOnly    reply = 1 << iota
	closing           // says Connection: close
	stayingOpen       // says Connection: keep-alive, which HTTP/1.0 needs to hear

	replyCount = (stayingOpen | headOnly) + 1
)

// maxBatch is the most pipelined responses that leave in one write.
const maxBatch = 256

var continueResponse = []byte("HTTP/1.1 100 Continue\r\n\r\n")

// responses are rendered for one value of the Date field.
type responses struct {
	date  string
	each  [replyCount][]byte
	batch []byte // the usual reply, maxBatch times
}

func render(now time.Time) *responses {
	r := &responses{date: now.UTC().Format(http.TimeFormat)}
	for variant, field := range map[reply]string{0: "", closing: "Connection: close\r\n", stayingOpen: "Connection: keep-alive\r\n"} {
		whole := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nDate: %s\r\nContent-Type: %s\r\nContent-Length: %d\r\n%s\r\n%s",
			r.date, ContentType, len(Body), field, Body)
		r.each[variant], r.each[variant|headOnly] = whole, whole[:len(whole)-len(Body)]
	}
	r.batch = bytes.Repeat(r.each[0], maxBatch)
	return r
}

// refusal has no body, so it suits HEAD as well.
func (r *responses) refusal(v verdict) []byte {
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nDate: %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", v, http.StatusText(int(v)), r.date)
}

// A responseCache holds this second's responses. A timer discards them, so
// that no request reads the clock and an idle server never wakes.
type responseCache struct{ current atomic.Pointer[responses] }

func (c *responseCache) get() *responses {
	if r := c.current.Load(); r != nil {
		return r
	}
	return c.refill()
}

func (c *responseCache) refill() *responses {
	now := time.Now()
	r := render(now)
	if c.current.CompareAndSwap(nil, r) {
		time.AfterFunc(time.Second-time.Duration(now.Nanosecond()), func() { c.current.Store(nil) })
	}
	return r
}
