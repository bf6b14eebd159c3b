// Package fetchcache reads memory that someone else may rewrite at any moment,
// such as a shared mapping or a caller's buffer, without double-fetch bugs.
// Within one call each byte is fetched once and then replayed, so the value
// that was checked is the value that is used.
//
//	c := fetchcache.New(fetchcache.Options{})
//	m := fetchcache.Wrap(shared)
//
//	err := c.Fetch(header, m, 0)       // check the header,
//	err = c.FetchZeroCopy(frame, m, 0) // and frame starts with those very bytes
//	c.End()                            // the next call sees the memory afresh
//
// The design is that of "SafeFetch: Practical Double-Fetch Protection with
// Kernel-Fetch Caching" (Duta, Aloserij and Giuffrida, USENIX Security 2024).
// Section numbers in comments refer to that paper.
//
// # Types
//
// [Memory] and [Vector] stand for untrusted bytes and an untrusted [][]byte.
// Only a [Cache] can read them. Offsets and lengths may come straight from the
// other side: a bad one is an error, and no error allocates or changes anything.
// [Options] bounds what one call may cache and turns on the [Profile].
//
// # What is promised
//
// The cache is keyed by address, so all views of the same bytes agree. Two
// mappings of one page have different addresses and do not. A fetch is stable,
// not atomic: it may mix old and new bytes, but it is the same mix every time.
// A fault, as from a mapped file that has shrunk, is not caught, so seal shared
// files against shrinking, and end the call before unmapping.
//
// Addresses are sound keys in Go because the cache stores them as pointers.
// The compiler therefore puts fetched buffers on the heap, which does not move
// as stacks do, and the collector cannot reuse an address until the call ends.
//
// # Goroutines
//
// A Cache belongs to one goroutine at a time. Memory and Vector are immutable
// values that any goroutine may hold.
//
// # Building without the cache
//
// With the build tag nofetchcache every fetch reads the memory afresh, which
// serves to measure the cache and to show that a test depends on it. Bounds and
// alignment are still checked; limits and the profile are off. See [Enabled].
package fetchcache
