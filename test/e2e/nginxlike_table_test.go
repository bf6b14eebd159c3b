//go:build linux

package e2e

import (
	"slices"
	"strings"
)

// A webCase is a request for both nginx and nginxlike. In a field, ETAG stands for the server's own tag of the file.
type webCase struct {
	method, target string
	fields         []string
	// raw is the whole request instead, for HTTP/1.1 alone.
	raw string
	// ours is the status that nginxlike gives on purpose, where nginx may give another. docs/nginxlike.md has the reasons.
	ours int
	// oursOnHTTP2 is the same for HTTP/2 alone.
	oursOnHTTP2 int
}

const (
	webModified = "Mon, 03 Feb 2020 04:05:06 GMT"
	webEarlier  = "Mon, 03 Feb 2020 04:05:05 GMT"
	webLater    = "Mon, 03 Feb 2020 04:05:07 GMT"
)

func webCases() []webCase {
	return slices.Concat(webPathCases(), webRangeCases(), webConditionalCases(), webOtherCases(), webMalformedCases())
}

func webPathCases() (cases []webCase) {
	for _, target := range strings.Fields(`
		/ /index.html /digits.txt /empty /large /absent /absent/ /DIGITS.TXT /digits.txt/ /digits.txt/x /digits.txt/. /digits.txt/..
		/docs /docs/ /docs?a=b&c /docs/?a /docs/. /docs/./ /docs/.. /docs/../ /docs// //docs ///docs///index.html /bare /bare/ /bare/file
		/./digits.txt /docs/../digits.txt /absent/../digits.txt /docs/./../docs/./index.html /... /.../ /..digits.txt /.hidden /docs/..;/digits.txt
		/.. /../ /../digits.txt /docs/../../digits.txt /%2e%2e/digits.txt /%2E%2E%2Fdigits.txt /docs/%2e%2e/digits.txt /docs/.%2e/digits.txt
		/docs%2Findex.html /docs%2f /docs%2f..%2fdigits.txt /%2fdigits.txt /%252e%252e/digits.txt /..%5cdigits.txt /docs\index.html /%c0%ae%c0%ae/digits.txt
		/%64igits.txt /digits%2Etxt /a%20b /a+b /100%25 /what%3F /what? /hash%23 /caf%C3%A9 /caf%c3%a9 /café /caf%E9 /line%0Abreak /%0d%0aSet-Cookie:a
		/a%20dir /a%20dir?q=%20 /digits.txt? /digits.txt?%zz /digits.txt?a?b /digits.txt?/../x /digits.txt;a /digits.txt%00 /%00 /digits.txt%20
		/.git /.git/ /.git/config /%2egit/config /docs/../.hidden /.well-known /.well-known/ /.well-known/token /.well-known/../.hidden
		/link /dirlink /dirlink/ /dangling /loop /<script> /"quoted" /{a}|^ /~ *
		`) {
		cases = append(cases, webCase{method: "GET", target: target}, webCase{method: "HEAD", target: target})
	}
	for _, target := range []string{"/%", "/%4", "/%zz", "/100%", "/digits.txt%2", "digits.txt"} {
		cases = append(cases, webCase{method: "GET", target: target, oursOnHTTP2: webReset})
	}
	return append(cases,
		webCase{method: "GET", target: "/" + strings.Repeat("n", 300)},
		webCase{method: "GET", target: "/digits.txt?" + strings.Repeat("q", 7000)},
		webCase{method: "GET", target: "/digits.txt#fragment"},
		webCase{method: "GET", target: "/" + strings.Repeat("n", 9000), oursOnHTTP2: 414},
		webCase{method: "GET", target: "/outside", ours: 403},
		webCase{method: "GET", target: "/fifo", ours: 403},
		webCase{method: "GET", target: "/odd/", ours: 403},
	)
}

func webRangeCases() (cases []webCase) {
	for _, target := range []string{"/digits.txt", "/large", "/empty"} {
		for _, ranges := range []string{
			"bytes=0-0", "bytes=0-", "bytes=1-4", "bytes=9-", "bytes=10-", "bytes=9-99", "bytes=-1", "bytes=-3", "bytes=-99", "bytes=-0", "bytes=5-4",
			"bytes=99999999-", "bytes=001-002", "BYTES=1-2", "bytes= 1 - 2", "bytes=0-1,4-5", "bytes=4-5, 0-1", "bytes=0-0,-1", "bytes=0-3,2-5",
			"bytes=0-,0-", "bytes=99999999-,1-2", "bytes=1-2,", "bytes=,1-2", "bytes=1-2,x", "bytes=", "bytes=-", "bytes=1", "bytes=a-b", "bytes=1-2-3",
			"bytes=--1", "bytes=+1-2", "bytes=0-9223372036854775807", "bytes=0-99999999999999999999", "bytes =1-2", "items=1-2", "1-2",
		} {
			cases = append(cases, webCase{method: "GET", target: target, fields: []string{"Range: " + ranges}})
		}
		cases = append(cases, webCase{method: "HEAD", target: target, fields: []string{"Range: bytes=1-2"}})
	}
	return append(cases, webCase{method: "GET", target: "/large", fields: []string{"Range: bytes=0-0" + strings.Repeat(",1-1", 256)}, ours: 200})
}

func webConditionalCases() (cases []webCase) {
	const part = "Range: bytes=1-2"
	for _, target := range []string{"/digits.txt", "/large", "/docs/", "/absent"} {
		for _, fields := range [][]string{
			{"If-None-Match: ETAG"}, {"If-None-Match: W/ETAG"}, {`If-None-Match: "a", ETAG`}, {`If-None-Match: "a"`}, {"If-None-Match: *"}, {"If-None-Match: junk"},
			{"If-Match: ETAG"}, {"If-Match: W/ETAG"}, {`If-Match: "a" , ETAG`}, {`If-Match: "a"`}, {"If-Match: *"},
			{"If-Modified-Since: " + webModified}, {"If-Modified-Since: " + webEarlier}, {"If-Modified-Since: " + webLater}, {"If-Modified-Since: junk"},
			{"If-Modified-Since: Monday, 03-Feb-20 04:05:06 GMT"}, {"If-Modified-Since: Mon Feb  3 04:05:06 2020"},
			{"If-Unmodified-Since: " + webModified}, {"If-Unmodified-Since: " + webEarlier}, {"If-Unmodified-Since: " + webLater},
			{"If-None-Match: ETAG", "If-Modified-Since: " + webModified}, {`If-None-Match: "a"`, "If-Modified-Since: " + webModified},
			{`If-Match: "a"`, "If-None-Match: ETAG"}, {"If-Match: ETAG", "If-None-Match: ETAG"},
			{part, "If-Range: ETAG"}, {part, "If-Range: W/ETAG"}, {part, `If-Range: "a"`}, {part, "If-Range: junk"}, {"If-Range: ETAG"},
			{part, "If-Range: " + webModified}, {part, "If-Range: " + webEarlier}, {part, "If-Range: " + webLater},
			{part, "If-None-Match: ETAG"}, {part, `If-Match: "a"`}, {"Range: bytes=99999999-", `If-Range: "a"`},
		} {
			cases = append(cases, webCase{method: "GET", target: target, fields: fields})
		}
	}
	return append(cases,
		webCase{method: "HEAD", target: "/digits.txt", fields: []string{"If-None-Match: ETAG"}},
		webCase{method: "GET", target: "/digits.txt", fields: []string{"If-None-Match: ETAG", "If-Modified-Since: " + webEarlier}, ours: 304},
		webCase{method: "GET", target: "/digits.txt", fields: []string{"If-Match: ETAG", "If-Unmodified-Since: " + webEarlier}, ours: 200},
		webCase{method: "GET", target: "/digits.txt", fields: []string{"If-Unmodified-Since: junk"}, ours: 200},
		webCase{method: "GET", target: "/digits.txt", fields: []string{`If-None-Match: "a"`, "If-None-Match: ETAG"}, ours: 304},
	)
}

func webOtherCases() (cases []webCase) {
	for _, method := range []string{"POST", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE", "PROPFIND", "BREW", "get", "G3T"} {
		for _, target := range []string{"/digits.txt", "/absent", "/docs", "/docs/", "/bare/"} {
			cases = append(cases, webCase{method: method, target: target})
		}
	}
	for _, target := range []string{"/prose.txt", "/packed.txt", "/onlypacked.txt", "/packed.txt.gz", "/digits.txt", "/large"} {
		for _, accepted := range []string{"gzip", "GZIP", "br, gzip", "gzip;q=0.5", "gzip;q=0", "gzip; q=0.0, br", "identity", "*", "x-gzip", "deflate"} {
			cases = append(cases, webCase{method: "GET", target: target, fields: []string{"Accept-Encoding: " + accepted}})
		}
	}
	return append(cases,
		webCase{method: "GET", target: "/prose.txt", fields: []string{"Accept-Encoding: gzip", "Range: bytes=1-2"}, ours: 206},
		webCase{method: "GET", target: "/", fields: []string{"Cookie: " + strings.Repeat("c", 7000)}},
		webCase{method: "GET", target: "/", fields: []string{"Cookie: " + strings.Repeat("c", 12000)}, ours: 200},
	)
}

func webMalformedCases() (cases []webCase) {
	const get, post = "GET /digits.txt HTTP/1.1\r\n", "POST /digits.txt HTTP/1.1\r\nHost: a\r\n"
	const host, chunked = "Host: a\r\n", "Transfer-Encoding: chunked\r\n"
	for _, head := range []string{
		"GET /digits.txt HTTP/1.0\r\n", "GET /digits.txt HTTP/1.2\r\n" + host, "GET /digits.txt HTTP/2.0\r\n" + host, "GET /digits.txt HTTP/3.0\r\n" + host,
		"GET /digits.txt HTTP/0.9\r\n" + host, "GET /digits.txt HTTP/1\r\n" + host, "GET /digits.txt HTTP/1.x\r\n" + host, "GET /digits.txt http/1.1\r\n" + host,
		"GET /digits.txt FTP/1.1\r\n" + host, "GET /a b HTTP/1.1\r\n" + host, "GET /a\tb HTTP/1.1\r\n" + host, "GET /a\x00b HTTP/1.1\r\n" + host,
		"GET /a\x7fb HTTP/1.1\r\n" + host, "GET\t/ HTTP/1.1\r\n" + host, "GET HTTP/1.1\r\n" + host, "GET\r\n", " " + get + host, "\r\n\r\n" + get + host,
		"\x16\x03\x01\x02\x00\x01", "OPTIONS * HTTP/1.1\r\n" + host, "CONNECT / HTTP/1.1\r\n" + host, "GET ?a HTTP/1.1\r\n" + host,
		"GET http://a/digits.txt HTTP/1.1\r\n" + host, "GET http://b:80 HTTP/1.1\r\n" + host, "GET HTTP://a?q HTTP/1.1\r\n" + host,
		"GET http://a/digits.txt HTTP/1.1\r\n", "GET http:///digits.txt HTTP/1.1\r\n" + host, "GET http://u@a/ HTTP/1.1\r\n" + host,
		"GET http://a/../x HTTP/1.1\r\n" + host,
		get, get + "Host:\r\n", get + host + host, get + "Host: a b\r\n", get + "Host: a/b\r\n", get + "Host: a..b\r\n", get + "Host: .\r\n",
		get + "Host: :80\r\n", get + "hOsT:A.:80 \r\n", get + "Host: [::1]:80\r\n", get + "Host : a\r\n", get + " " + host,
		get + host + "A: b\r\n c\r\n", get + host + "A: b\r\n\tc\r\n", get + host + "A b: c\r\n", get + host + ": b\r\n", get + host + "A:\r\n",
		get + host + "A: b\x00c\r\n", get + host + "A: b\rc\r\n", get + host + "A: \xff\r\n", get + host + "A_b: c\r\n", get + host + "Expect: other\r\n",
		get + host + strings.Repeat("A: b\r\n", 500), get + host + "Connection: close\r\n", get + host + "no colon\r\n",
		post + "Content-Length: 0\r\n", post + "Content-Length: -1\r\n", post + "Content-Length: +1\r\n", post + "Content-Length: x\r\n",
		post + "Content-Length:\r\n", post + "Content-Length: 1, 1\r\n", post + "Content-Length: 0\r\nContent-Length: 0\r\n",
		post + "Content-Length: 99999999999999999999\r\n", post + "Content-Length: 1048577\r\n", post + "Content-Length: 1\r\nExpect: 100-continue\r\n",
		post + "Content-Length: 5\r\n" + chunked, post + chunked + "Content-Length: 5\r\n", post + chunked + chunked,
		post + "Transfer-Encoding: gzip\r\n", post + "Transfer-Encoding: identity\r\n", post + "Transfer-Encoding: gzip, chunked\r\n",
		"POST /digits.txt HTTP/1.0\r\n" + chunked,
	} {
		cases = append(cases, webCase{raw: head + "\r\n"})
	}
	for _, content := range []string{"0\r\n\r\n", "1\r\na\r\n0\r\n\r\n", "A;b=c\r\n0123456789\r\n0\r\nT: u\r\n\r\n", "x\r\n", "-1\r\n", "1\r\nabc\r\n", "fffffffffffffffff\r\n"} {
		cases = append(cases, webCase{raw: get + host + chunked + "\r\n" + content})
	}
	return append(cases,
		webCase{raw: "GET /digits.txt HTTP/1.1\nHost: a\n\n"},
		webCase{raw: get + host + "Content-Length: 3\r\n\r\nabc"},
		webCase{raw: "GET /digits.txt\r\n", ours: 400},
		webCase{raw: "GET  /digits.txt  HTTP/1.1\r\n" + host + "\r\n", ours: 400},
		webCase{raw: get + host + "A: \x01\r\n\r\n", ours: 400},
		webCase{raw: get + host + chunked + "\r\n0\n\n", ours: 400},
		webCase{raw: "CONNECT a:80 HTTP/1.1\r\n" + host + "\r\n", ours: 405},
		webCase{raw: get + host + strings.Repeat("A: "+strings.Repeat("b", 1000)+"\r\n", 40) + "\r\n", ours: 431},
	)
}
