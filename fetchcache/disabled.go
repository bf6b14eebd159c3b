//go:build nofetchcache

package fetchcache

// Enabled reports whether this build has the cache. This one does not, so it
// is open to double fetches and fit only for benchmarks and negative tests.
const Enabled = false
