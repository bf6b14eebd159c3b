package tcpip

import "github.com/duet/duet/fetchcache"

// fetch is the only way in for the application's bytes, which may change at
// any moment. It fills first and then second from the start of untrusted. Checksums
// and retransmissions then read only those copies.
func fetch(cache *fetchcache.Cache, untrusted, first, second []byte) {
	// The callers stay within untrusted, and two ranges are within the cache's limits.
	m := fetchcache.Wrap(untrusted)
	_ = cache.FetchZeroCopy(first, m, 0)
	if len(second) > 0 {
		_ = cache.FetchZeroCopy(second, m, len(first))
	}
	cache.End()
}
