package fetchcache

// A span is the metadata of one cached range (§7.2). Spans never overlap.
type span struct {
	origin Memory // where the bytes came from
	cached Memory // what they were

	// borrowed says that cached is a zero-copy destination. The caller relies
	// on those bytes, so the cache must not write to them.
	borrowed bool
}

// overlap returns the addresses that s shares with m, which it must meet.
func (s *span) overlap(m Memory) (from, to uintptr) {
	return max(s.origin.start(), m.start()), min(s.origin.end(), m.end())
}

// bytes returns what s holds for the addresses [from, to).
func (s *span) bytes(from, to uintptr) []byte {
	return s.cached.part(int(from-s.origin.start()), int(to-from)).bytes()
}

// cut returns s narrowed to the addresses [from, to).
func (s *span) cut(from, to uintptr) span {
	off, n := int(from-s.origin.start()), int(to-from)
	return span{s.origin.part(off, n), s.cached.part(off, n), s.borrowed}
}
