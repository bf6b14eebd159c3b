package fetchcache

// A Cache remembers what one call has fetched. A call starts with its first
// fetch and lasts until End; the Cache then serves the next. Make one with New,
// and do not copy it.
type Cache struct {
	lone    loneRange
	indexed bool // whether this call has gone beyond a lone range

	ranges   index        // of bytes
	elements index        // of the slice headers in vectors
	data     region[byte] // apart from the metadata, to keep searches local (§7.2)
	options  Options
	profiler *profiler // nil unless asked for

	// Keeps caches that were made one after another, for different cores, off each other's cache lines.
	_ [128]byte
}

// New returns an empty Cache. Its buffers are made on first use (§7.3).
func New(o Options) *Cache {
	o = o.withDefaults()
	c := &Cache{
		ranges:   newIndex(o),
		elements: newIndex(o),
		data:     region[byte]{firstSize: o.BufferSize, pool: &dataPool},
		options:  o,
	}
	if o.Profile {
		c.profiler = &profiler{onChange: o.OnChange}
	}
	return c
}

// End ends the call. It forgets all that was fetched, and lets go of the
// untrusted memory and of the destinations given to FetchZeroCopy.
func (c *Cache) End() {
	c.lone = loneRange{}
	if c.indexed {
		c.endIndexed()
	}
}

func (c *Cache) endIndexed() {
	c.indexed = false
	if c.profiler != nil {
		c.profiler.endCall(c.ranges.len() + c.elements.len())
	}
	c.ranges.reset()
	if len(c.elements.list) > 0 {
		c.elements.reset()
	}
	if c.data.used > 0 {
		c.data.reset()
	}
}

// admit checks that the call may add so many spans to x and copy so many bytes.
func (c *Cache) admit(x *index, spans, bytes int) error {
	var err error
	switch {
	case spans > c.options.MaxRanges-x.len():
		err = errMaxRanges
	case bytes > c.options.MaxBytes-c.data.used:
		err = errMaxBytes
	default:
		return nil
	}
	if c.profiler != nil {
		c.profiler.Refusals++
	}
	return err
}
