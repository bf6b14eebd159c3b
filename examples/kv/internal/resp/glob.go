package resp

// maxPattern bounds a match, which can take the product of the two lengths.
const maxPattern = 4 << 10

// arePatterns answers with an error if one is too long.
func (s *session) arePatterns(patterns ...[]byte) bool {
	for _, pattern := range patterns {
		if len(pattern) > maxPattern {
			s.fail("ERR pattern exceeds maximum allowed size (4096 bytes)")
			return false
		}
	}
	return true
}

// matchGlob matches bytes as Redis does: *, ?, [a-z], [^a] and \x. It only ever
// goes back to the last star, so no pattern takes exponential time.
func matchGlob(pattern, text []byte) bool {
	if len(text) == 0 {
		return len(pattern) == 0 || string(pattern) == "*"
	}
	star, resume := -1, 0
	for p, t := 0, 0; t < len(text) || p < len(pattern); {
		if p < len(pattern) && pattern[p] == '*' {
			if p++; p == len(pattern) {
				return true
			}
			star, resume = p, t
			continue
		}
		if t == len(text) {
			return false
		}
		if size, ok := matchByte(pattern[p:], text[t]); ok {
			p, t = p+size, t+1
		} else if star >= 0 {
			resume++
			p, t = star, resume
		} else {
			return false
		}
	}
	return true
}

// matchByte tries the first element of pattern, and returns its size.
func matchByte(pattern []byte, b byte) (size int, ok bool) {
	switch {
	case len(pattern) == 0:
		return 0, false
	case pattern[0] == '?':
		return 1, true
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, pattern[1] == b
	case pattern[0] != '[':
		return 1, pattern[0] == b
	}
	at := 1
	negated := at < len(pattern) && pattern[at] == '^'
	if negated {
		at++
	}
	for at < len(pattern) && pattern[at] != ']' {
		switch set := pattern[at:]; {
		case set[0] == '\\' && len(set) > 1:
			ok, at = ok || set[1] == b, at+2
		case len(set) > 2 && set[1] == '-':
			ok, at = ok || min(set[0], set[2]) <= b && b <= max(set[0], set[2]), at+3
		default:
			ok, at = ok || set[0] == b, at+1
		}
	}
	return min(at+1, len(pattern)), ok != negated
}
