package fetchcache

// A loneRange is a zero-copy fetch that is so far the only one of its call.
// Most calls that fetch at all fetch once (§6.1), so it is merely noted, and
// enters the index only if the call goes on.
type loneRange struct {
	origin, cached Memory
}

// mayGoAlone reports whether a zero-copy fetch of n bytes can skip the index.
func (c *Cache) mayGoAlone(n int) bool {
	return !c.indexed && c.lone.origin.size == 0 && n >= c.options.MinZeroCopy && c.profiler == nil
}

// useIndex must come before any look at the indexes.
func (c *Cache) useIndex() {
	if c.lone.origin.size != 0 {
		c.indexLone()
	}
	c.indexed = true
}

func (c *Cache) indexLone() {
	if c.ranges.canAppend(c.lone.origin) {
		c.ranges.append(c.lone.origin, c.lone.cached, true)
	} else {
		c.ranges.insert(&span{c.lone.origin, c.lone.cached, true})
	}
	c.lone = loneRange{}
}
