//go:build !purego

package prefetch

// ToRead asks for the cache lines that hold n bytes at an address, or for the first if n is 0.
func ToRead(address uintptr, n int)

// ToWrite also takes the lines from other cores' caches.
func ToWrite(address uintptr, n int)
