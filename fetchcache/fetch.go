package fetchcache

// Fetch fills dst from m, starting at off. Bytes that this call has fetched
// before are replayed; the rest are read and remembered. The cache keeps its
// own copy, so dst may be on the stack and is the caller's to change.
//
// The error is ErrOutOfRange or wraps ErrLimit, and leaves dst untouched.
func (c *Cache) Fetch(dst []byte, m Memory, off int) error {
	if !m.holds(off, len(dst)) {
		return ErrOutOfRange
	}
	if len(dst) == 0 {
		return nil
	}
	origin := m.part(off, len(dst))
	if !Enabled {
		copy(dst, origin.bytes())
		return nil
	}
	c.useIndex()
	if c.profiler != nil {
		c.profiler.observeBytes(&c.ranges, origin, origin.bytes(), off)
	}
	return c.fetch(dst, origin, origin.bytes())
}

// FetchZeroCopy is Fetch without the second copy: dst itself serves as the
// cache (§7.3), and does not count against Options.MaxBytes.
//
// In return dst must be private memory that stays as it is until End. Do not
// edit it, fetch into it again, or hand it to a device or pool that may reuse
// it: a later fetch of the same bytes would replay whatever it then holds. The
// cache does not change dst after this fetch, not even in Write.
func (c *Cache) FetchZeroCopy(dst []byte, m Memory, off int) error {
	if !m.holds(off, len(dst)) {
		return ErrOutOfRange
	}
	if len(dst) == 0 {
		return nil
	}
	origin := m.part(off, len(dst))
	if !Enabled {
		copy(dst, origin.bytes())
		return nil
	}
	if c.mayGoAlone(len(dst)) {
		c.lone.origin, c.lone.cached = origin, Wrap(dst)
		copy(dst, origin.bytes())
		return nil
	}
	c.useIndex()
	if c.profiler != nil {
		c.profiler.observeBytes(&c.ranges, origin, origin.bytes(), off)
	}
	switch {
	case len(dst) < c.options.MinZeroCopy:
		return c.fetch(dst, origin, origin.bytes())
	case c.ranges.canAppend(origin):
		c.ranges.append(origin, Wrap(dst), true)
		copy(dst, origin.bytes())
		return nil
	}
	return c.fetchBorrowing(dst, origin)
}

// fetch fills dst with origin's bytes, and takes those not yet cached from live.
func (c *Cache) fetch(dst []byte, origin Memory, live []byte) error {
	met := c.ranges.first(origin.start(), origin.end())
	if met != nil && replay(dst, origin, met) {
		return nil
	}
	if err := c.admit(&c.ranges, 1, len(dst)); err != nil {
		return err
	}
	cached := c.data.alloc(len(dst))
	if c.ranges.canAppend(origin) {
		c.ranges.append(origin, Wrap(cached), false)
		copy(cached, live)
	} else {
		c.merge(&span{origin: origin, cached: Wrap(cached)}, live, met)
	}
	copy(dst, cached)
	return nil
}

// fetchBorrowing is apart from fetch so that only its dst escapes to the heap.
func (c *Cache) fetchBorrowing(dst []byte, origin Memory) error {
	met := c.ranges.first(origin.start(), origin.end())
	if met != nil && replay(dst, origin, met) {
		return nil
	}
	if err := c.admit(&c.ranges, 1, 0); err != nil {
		return err
	}
	c.merge(&span{origin: origin, cached: Wrap(dst), borrowed: true}, origin.bytes(), met)
	return nil
}

// replay fills dst if s holds all of origin, which is a perfect hit (§6.2).
func replay(dst []byte, origin Memory, s *span) bool {
	if s.origin.start() > origin.start() || s.origin.end() < origin.end() {
		return false
	}
	copy(dst, s.bytes(origin.start(), origin.end()))
	return true
}

// merge fills fresh from the spans that it meets, of which met is the first,
// and the gaps between them from live. Then fresh takes their place (§6.2).
//
// The paper builds the union of them all. Here a span that sticks out is
// trimmed instead, so a fetch copies only its own length. Otherwise a peer
// could chain small overlaps and have the whole union copied for each.
func (c *Cache) merge(fresh *span, live []byte, met *span) {
	start, end := fresh.origin.start(), fresh.origin.end()
	dst := fresh.cached.bytes()
	filled := start
	var reusable *span
	for ; met != nil; met = c.ranges.first(filled, end) {
		from, to := met.overlap(fresh.origin)
		if filled < from {
			copy(dst[filled-start:from-start], live[filled-start:])
		}
		copy(dst[from-start:], met.bytes(from, to))
		filled = to

		switch {
		case met.origin.start() < start:
			*met = met.cut(met.origin.start(), start)
		case met.origin.end() > end:
			*met = met.cut(end, met.origin.end())
		case reusable == nil:
			reusable = met
		default:
			c.ranges.remove(met)
		}
	}
	if filled < end {
		copy(dst[filled-start:], live[filled-start:])
	}
	if reusable != nil {
		c.ranges.widen(reusable, fresh)
	} else {
		c.ranges.insert(fresh)
	}
}
