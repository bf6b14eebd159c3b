package fetchcache

// Write copies src, which must be private memory, into m at off. Bytes that
// this call has already fetched replay as written from now on. The others are
// not cached, so a large write is copied once, and a first fetch of them reads
// whatever the other side has left there.
//
// The error is ErrOutOfRange or, only when writing over bytes fetched by
// FetchZeroCopy, wraps ErrLimit. Nothing has then been written.
func (c *Cache) Write(m Memory, off int, src []byte) error {
	if !m.holds(off, len(src)) {
		return ErrOutOfRange
	}
	if len(src) == 0 {
		return nil
	}
	target := m.part(off, len(src))
	if err := c.keepCoherent(target, src); err != nil {
		return err
	}
	copy(target.bytes(), src)
	return nil
}

// keepCoherent gives the cached bytes of target their values from src.
func (c *Cache) keepCoherent(target Memory, src []byte) error {
	if !Enabled {
		return nil
	}
	c.useIndex()
	met := c.ranges.first(target.start(), target.end())
	if met == nil {
		return nil
	}
	if n := c.borrowedBytes(target, met); n > 0 {
		// Each end of target may split a span.
		if err := c.admit(&c.ranges, 2, n); err != nil {
			return err
		}
	}
	for met != nil {
		from, to := met.overlap(target)
		written := src[from-target.start() : to-target.start()]
		if met.borrowed {
			copy(c.unborrow(met, from, to), written)
		} else {
			copy(met.bytes(from, to), written)
		}
		met = c.ranges.first(to, target.end())
	}
	return nil
}

// borrowedBytes counts the bytes of target that borrowed spans hold, from met on.
func (c *Cache) borrowedBytes(target Memory, met *span) int {
	n := 0
	for met != nil {
		from, to := met.overlap(target)
		if met.borrowed {
			n += int(to - from)
		}
		met = c.ranges.first(to, target.end())
	}
	return n
}

// unborrow splits the addresses [from, to) off s, and returns memory of the
// cache's own to hold them. Writing in place would let a peer that aims a write
// at bytes it has just sent alter them after they were checked.
func (c *Cache) unborrow(s *span, from, to uintptr) []byte {
	old := *s
	cached := c.data.alloc(int(to - from))
	*s = span{origin: old.cut(from, to).origin, cached: Wrap(cached)}
	if start := old.origin.start(); start < from {
		before := old.cut(start, from)
		c.ranges.insert(&before)
	}
	if end := old.origin.end(); to < end {
		after := old.cut(to, end)
		c.ranges.insert(&after)
	}
	return cached
}
