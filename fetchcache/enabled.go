//go:build !nofetchcache

package fetchcache

// Enabled reports whether this build has the cache. It is false only under the
// build tag nofetchcache.
const Enabled = true
