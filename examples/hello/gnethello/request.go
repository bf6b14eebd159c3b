package gnethello

import (
	"bytes"
	"net/http"
)

// MaxHeadBytes bounds a request's line and fields together.
const MaxHeadBytes = 8 << 10

// A request is what the server must know of a request's head (RFC 9112).
type request struct {
	headLen int
	bodyLen int64
	reply   reply
	// awaitsContinue is set if the client holds back its body until told to send it.
	awaitsContinue bool
}

// A verdict is the status that a request has earned, or incomplete.
type verdict int

const (
	incomplete verdict = 0
	accepted   verdict = http.StatusOK
	malformed  verdict = http.StatusBadRequest
	noLength   verdict = http.StatusLengthRequired
	tooLarge   verdict = http.StatusRequestHeaderFieldsTooLarge
	noTunnel   verdict = http.StatusNotImplemented
	badVersion verdict = http.StatusHTTPVersionNotSupported
)

// parse reads the head at the start of in. It judges only whole lines, so the
// verdict does not depend on how the bytes were split.
func (r *request) parse(in []byte) verdict {
	*r = request{}
	var h head
	window := in[:min(len(in), MaxHeadBytes)]
	for started := false; ; {
		end := bytes.IndexByte(window[r.headLen:], '\n')
		if end < 0 {
			if len(window) == MaxHeadBytes {
				return tooLarge
			}
			return incomplete
		}
		line := window[r.headLen : r.headLen+end]
		r.headLen += end + 1
		if end > 0 && line[end-1] == '\r' {
			line = line[:end-1]
		}
		switch {
		case len(line) == 0 && started:
			return h.conclude(r)
		case len(line) == 0: // may precede a request (2.2)
		case started:
			if !h.addField(line) {
				return malformed
			}
		default:
			started = true
			if v := h.setRequestLine(line); v != accepted {
				return v
			}
		}
	}
}

// A head gathers what the lines of a request say.
type head struct {
	isHEAD, http10              bool
	hasHost, hasLength, encoded bool
	close, keepAlive, expects   bool
	length                      int64
}

func (h *head) setRequestLine(line []byte) verdict {
	const versionLen = len(" HTTP/1.1")
	method := line[:span(line, tokenByte)]
	rest := line[len(method):]
	if len(method) == 0 || len(rest) < len(" /")+versionLen || rest[0] != ' ' {
		return malformed
	}
	target, version := rest[1:len(rest)-versionLen], rest[len(rest)-versionLen:]
	major, minor := version[6], version[8]
	switch {
	case span(target, targetByte) != len(target),
		string(version[:6]) != " HTTP/", !isDigit(major), version[7] != '.', !isDigit(minor):
		return malformed
	case major != '1':
		return badVersion
	case string(method) == http.MethodConnect: // a 200 would promise a tunnel
		return noTunnel
	}
	h.isHEAD, h.http10 = string(method) == http.MethodHead, minor == '0'
	return accepted
}

func (h *head) addField(line []byte) (valid bool) {
	name := line[:span(line, tokenByte)]
	if len(name) == 0 || len(name) == len(line) || line[len(name)] != ':' {
		return false
	}
	value := line[len(name)+1:]
	if span(value, valueByte) != len(value) {
		return false
	}
	switch {
	case equalFold(name, "host"):
		valid, h.hasHost = !h.hasHost, true
		return valid
	case equalFold(name, "content-length"):
		h.length, valid = parseLength(trim(value))
		valid, h.hasLength = valid && !h.hasLength, true
		return valid
	case equalFold(name, "transfer-encoding"):
		h.encoded = true
	case equalFold(name, "connection"):
		h.close = h.close || listHas(value, "close")
		h.keepAlive = h.keepAlive || listHas(value, "keep-alive")
	case equalFold(name, "expect"):
		h.expects = h.expects || listHas(value, "100-continue")
	}
	return true
}

func (h *head) conclude(r *request) verdict {
	if h.isHEAD {
		r.reply = headOnly
	}
	switch {
	case !h.hasHost && !h.http10, h.encoded && (h.hasLength || h.http10): // 3.2 and 6.1
		return malformed
	case h.encoded:
		return noLength
	case h.close, h.http10 && !h.keepAlive:
		r.reply |= closing
	case h.http10:
		r.reply |= stayingOpen
	}
	r.bodyLen, r.awaitsContinue = h.length, h.expects && !h.http10
	return accepted
}
