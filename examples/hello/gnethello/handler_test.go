package gnethello

import (
	"bufio"
	"math"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	whole = math.MaxInt

	get  = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	post = "POST / HTTP/1.1\r\nHost: a\r\n"

	okFields  = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: 13\r\n"
	ok        = okFields + "\r\nHello, world\n"
	okClosing = okFields + "Connection: close\r\n\r\nHello, world\n"
)

var dateField = regexp.MustCompile("Date: [^\r]*\r\n")

func (c *fakeConn) undated() string { return dateField.ReplaceAllString(c.out.String(), "") }

func refused(status string) string {
	return "HTTP/1.1 " + status + "\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
}

func headOfSize(size int) string {
	const start, end = "GET / HTTP/1.1\r\nHost: ", "\r\n\r\n"
	return start + strings.Repeat("a", size-len(start)-len(end)) + end
}

var bad = refused("400 Bad Request")

var exchanges = map[string]struct{ in, out string }{
	"one":              {get, ok},
	"pipelined":        {strings.Repeat(get, maxBatch+2), strings.Repeat(ok, maxBatch+2)},
	"unfinished":       {get + "GET / HT", ok},
	"HEAD among GETs":  {get + "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n" + get, ok + okFields + "\r\n" + ok},
	"empty lines":      {"\r\n\r\n" + get, ok},
	"bare line feeds":  {"GET / HTTP/1.1\nHost: a\n\n", ok},
	"close":            {"GET / HTTP/1.1\r\nhOST:a\r\nconnection: TE,\tCLOSE \r\n\r\n" + get, okClosing},
	"not quite close":  {"GET / HTTP/1.1\r\nHost: a\r\nConnection: closed\r\n\r\n", ok},
	"1.0":              {"GET / HTTP/1.0\r\n\r\n" + get, okClosing},
	"1.0 keep-alive":   {"HEAD / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n" + get, okFields + "Connection: keep-alive\r\n\r\n" + ok},
	"request as body":  {post + "Content-Length: 27\r\n\r\n" + get + get, ok + ok},
	"two bodies":       {strings.Repeat(post+"Content-Length: 3\r\n\r\nabc", 2), ok + ok},
	"body, then close": {post + "Connection: close\r\nContent-Length: 3\r\n\r\nabc", okClosing},
	"unfinished body":  {post + "Content-Length: 999999999999999999\r\n\r\nabc", ""},
	"largest head":     {get + headOfSize(MaxHeadBytes), ok + ok},

	"head too large":      {headOfSize(MaxHeadBytes + 1), refused("431 Request Header Fields Too Large")},
	"endless empty lines": {strings.Repeat("\n", MaxHeadBytes), refused("431 Request Header Fields Too Large")},
	"chunked":             {post + "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n", refused("411 Length Required")},
	"CONNECT":             {"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n", refused("501 Not Implemented")},
	"HTTP/2":              {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", refused("505 HTTP Version Not Supported")},
	"length and encoding": {get + post + "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n" + get, ok + bad},
	"encoding and length": {post + "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n", bad},
	"two lengths":         {post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", bad},
	"signed length":       {post + "Content-Length: +1\r\n\r\na", bad},
	"empty length":        {post + "Content-Length:\r\n\r\n", bad},
	"overflowing length":  {post + "Content-Length: 18446744073709551616\r\n\r\n", bad},
	"space before colon":  {post + "Content-Length : 1\r\n\r\na", bad},
	"folded field":        {post + "A: b\r\n c\r\n\r\n", bad},
	"bare return":         {post + "A: b\rContent-Length: 1\r\n\r\n", bad},
	"no colon":            {post + "A\r\n\r\n", bad},
	"no host":             {"GET / HTTP/1.1\r\n\r\n", bad},
	"two hosts":           {post + "Host: b\r\n\r\n", bad},
	"no version":          {"GET /\r\n", bad},
	"space in target":     {"GET /a b HTTP/1.1\r\n", bad},
}

func TestExchangesHoweverSplit(t *testing.T) {
	for name, e := range exchanges {
		t.Run(name, func(t *testing.T) {
			for _, step := range []int{1, 2, 7, 30, whole} {
				c := newConn().receive(e.in, step)
				assert.Equal(t, e.out, c.undated(), "in steps of %d", step)
				assert.Equal(t, strings.Contains(e.out, "Connection: close"), c.closed, "closed, in steps of %d", step)
			}
		})
	}
}

func TestContinueIsSentOnce(t *testing.T) {
	c := newConn().receive(post+"Expect: 100-continue\r\nContent-Length: 3\r\n\r\n", whole)
	assert.Equal(t, string(continueResponse), c.undated())
	assert.Equal(t, string(continueResponse)+ok, c.receive("abc", 1).undated())
}

func TestBodiesAreNotBuffered(t *testing.T) {
	c := newConn().receive(post+"Content-Length: 1000\r\n\r\n"+strings.Repeat("x", 999), 100)
	assert.Zero(t, c.in.Len())
}

func TestPipelinedResponsesShareAWrite(t *testing.T) {
	assert.Equal(t, 1, newConn().receive(strings.Repeat(get, 16), whole).writes)
}

func TestClientThatDoesNotReadIsDropped(t *testing.T) {
	c := newConn()
	c.unsent = MaxUnsentBytes
	assert.False(t, c.receive(get, whole).closed)
	c.unsent++
	assert.True(t, c.receive(get, whole).closed)
}

func TestDateFollowsTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConn()
		for range 5 {
			time.Sleep(700 * time.Millisecond)
			c.out.Reset()
			assert.Contains(t, c.receive(get, whole).out.String(), "\r\nDate: "+time.Now().UTC().Format(http.TimeFormat)+"\r\n")
		}
	})
}

func TestRequestsAllocateNothing(t *testing.T) {
	const requests = get + "HEAD / HTTP/1.0\r\nConnection: a, keep-alive\r\n\r\n" + post + "Content-Length: 12\r\n\r\nHello, world"
	for _, step := range []int{5, whole} {
		c := newConn()
		assert.Zero(t, testing.AllocsPerRun(1000, func() { c.receive(requests, step).out.Reset() }))
		assert.False(t, c.closed)
	}
}

func FuzzSplittingChangesNothing(f *testing.F) {
	for _, e := range exchanges {
		f.Add(e.in[:min(len(e.in), 200)], uint8(3))
	}
	handler := new(Handler)
	f.Fuzz(func(t *testing.T, in string, step uint8) {
		atOnce, split := (&fakeConn{handler: handler}).receive(in, whole), (&fakeConn{handler: handler}).receive(in, int(step)+1)
		final := func(c *fakeConn) string { return strings.ReplaceAll(c.undated(), string(continueResponse), "") }
		require.Equal(t, final(atOnce), final(split))
		require.Equal(t, atOnce.closed, split.closed)
		require.True(t, split.closed || split.in.Len() < MaxHeadBytes, "holds %d bytes", split.in.Len())
	})
}

// Two parsers that disagree on where a request ends let one be smuggled past the other.
func FuzzFramingAgreesWithNetHTTP(f *testing.F) {
	for _, e := range exchanges {
		f.Add(e.in[:min(len(e.in), 200)])
	}
	f.Fuzz(func(t *testing.T, in string) {
		var ours request
		if ours.parse([]byte(in)) != accepted {
			return
		}
		source := strings.NewReader(in)
		buffered := bufio.NewReader(source)
		theirs, err := http.ReadRequest(buffered)
		if err != nil {
			return // it also parses the target
		}
		require.Equal(t, len(in)-source.Len()-buffered.Buffered(), ours.headLen)
		require.Equal(t, theirs.ContentLength, ours.bodyLen)
		require.Equal(t, theirs.Close, ours.reply&closing != 0)
		require.Equal(t, theirs.Method == http.MethodHead, ours.reply&headOnly != 0)
	})
}

func BenchmarkRequest(b *testing.B) {
	c := newConn()
	b.ReportAllocs()
	for b.Loop() {
		c.receive("GET / HTTP/1.1\r\nHost: 198.18.0.2\r\n\r\n", whole).out.Reset()
	}
}

func TestLeavingClosesAfterTheLastRequestInHand(t *testing.T) {
	for in, out := range map[string]string{
		get:       okClosing,
		get + get: ok + okClosing,
		"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n": okClosing,
		"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n":               strings.TrimSuffix(okClosing, Body),
	} {
		c := newConn()
		c.handler.Leaving.Store(true)
		assert.Equal(t, out, c.receive(in, whole).undated())
		assert.True(t, c.closed, in)
	}
}
