package tcpip

import "github.com/duet/duet/fetchcache"

// fetch is the only way in for the application's bytes, which may change at
// any moment. It fills first and then second from the start of untrusted. They
// are then the cache: checksums and retransmissions read only them.
func (s *Stack) fetch(untrusted, first, second []byte) {
	// The callers stay within untrusted, and two ranges are within the cache's limits.
	m := fetchcache.Wrap(untrusted)
	_ = s.cache.FetchZeroCopy(first, m, 0)
	if len(second) > 0 {
		_ = s.cache.FetchZeroCopy(second, m, len(first))
	}
	s.cache.End()
}
