package block

import (
	"bytes"
	"strings"
)

// Text makes a padded ASCII field safe to print.
func Text(field []byte) string {
	field, _, _ = bytes.Cut(field, []byte{0})
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, string(field)))
}
