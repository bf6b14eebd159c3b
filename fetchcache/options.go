package fetchcache

// Options tunes a Cache. A size that is zero or negative takes its default.
type Options struct {
	// TreeThreshold is how many ranges the sorted list holds before it turns
	// into a balanced tree (§6.1). The default is 64.
	TreeThreshold int

	// BufferSize is the size in bytes of the first buffer of each region, which
	// is kept between calls (§7.3). The default is 4 KiB.
	BufferSize int

	// MinZeroCopy is the length below which FetchZeroCopy acts as Fetch. The
	// default is 1. The paper's is a page (§7.3), but here keeping a destination
	// costs no reference count, so it pays at any size.
	MinZeroCopy int

	// MaxBytes bounds the bytes that one call copies into the cache's own
	// memory. Hits and zero-copy destinations take none of it; a partial hit
	// takes its whole length. The default is 16 MiB.
	MaxBytes int

	// MaxRanges bounds the ranges that one call caches and, separately, the
	// vector elements that it reads. A call that has reached it is served only
	// fetches that lie inside one range. The default is 65,536.
	MaxRanges int

	// Profile turns on the counters that Cache.Profile returns.
	Profile bool

	// OnChange turns on checking mode, and with it the profile. Each double
	// fetch then also looks at the memory, and OnChange is called if that no
	// longer matches the cache. It must not use the Cache.
	OnChange func(Change)
}

func (o Options) withDefaults() Options {
	o.TreeThreshold = positiveOr(o.TreeThreshold, 64)
	o.BufferSize = positiveOr(o.BufferSize, 4<<10)
	o.MinZeroCopy = positiveOr(o.MinZeroCopy, 1)
	o.MaxBytes = positiveOr(o.MaxBytes, 16<<20)
	o.MaxRanges = positiveOr(o.MaxRanges, 1<<16)
	o.Profile = o.Profile || o.OnChange != nil
	return o
}

func positiveOr(n, fallback int) int {
	if n > 0 {
		return n
	}
	return fallback
}
