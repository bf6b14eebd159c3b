package main

import "bytes"

// hasTwoFramings reports whether a request's raw fields give both a length and
// an encoding, the mark of request smuggling (RFC 9112 6.3). fasthttp would
// serve it, and keeps only one of the two among the parsed fields.
func hasTwoFramings(fields []byte) bool {
	var length, encoding bool
	for line := range bytes.Lines(fields) {
		length = length || startsWithFold(line, "Content-Length:")
		encoding = encoding || startsWithFold(line, "Transfer-Encoding:")
	}
	return length && encoding
}

func startsWithFold(line []byte, prefix string) bool {
	return len(line) >= len(prefix) && bytes.EqualFold(line[:len(prefix)], []byte(prefix))
}
