//go:build !purego

package ring

// prefetch asks for the cache line at an address. It reads no value, and never faults.
func prefetch(address uintptr)

// prefetchToWrite also takes the line from other cores' caches.
func prefetchToWrite(address uintptr)
