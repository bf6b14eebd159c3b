package gnethello

import (
	"bytes"
	"strings"
)

// A byteClass is a set of the places where a byte may stand (RFC 9110 5.5 and 5.6.2).
type byteClass uint8

const (
	tokenByte byteClass = 1 << iota
	targetByte
	valueByte
)

var classOf = func() (table [256]byteClass) {
	table[' '], table['\t'] = valueByte, valueByte
	for b := '!'; b <= 0xff; b++ {
		if b != 0x7f {
			table[b] = targetByte | valueByte
		}
		if b < 0x7f && !strings.ContainsRune(`"(),/:;<=>?@[\]{}`, b) {
			table[b] |= tokenByte
		}
	}
	return table
}()

// span counts the bytes of a class at the start of text.
func span(text []byte, class byteClass) int {
	for i, b := range text {
		if classOf[b]&class == 0 {
			return i
		}
	}
	return len(text)
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func trim(text []byte) []byte { return bytes.Trim(text, " \t") }

// equalFold is for text without control bytes, which the one bit would confuse with others.
func equalFold(text []byte, lower string) bool {
	if len(text) != len(lower) {
		return false
	}
	for i, b := range text {
		if b|0x20 != lower[i] {
			return false
		}
	}
	return true
}

func listHas(list []byte, lower string) bool {
	for len(list) > 0 {
		var item []byte
		if item, list, _ = bytes.Cut(list, []byte{','}); equalFold(trim(item), lower) {
			return true
		}
	}
	return false
}

// maxLengthDigits is as many as cannot overflow.
const maxLengthDigits = 18

func parseLength(digits []byte) (length int64, valid bool) {
	if len(digits) == 0 || len(digits) > maxLengthDigits {
		return 0, false
	}
	for _, b := range digits {
		if !isDigit(b) {
			return 0, false
		}
		length = 10*length + int64(b-'0')
	}
	return length, true
}
