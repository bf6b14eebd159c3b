// Package placement decides which of netd's programs get its direct links, among those in mode auto.
//
// netd shows a [Policy] each program as a [Candidate], four times a second, and makes the moves
// that it returns. [Decide] has the default rules, and [NewPolicy] makes a Policy of them.
//
// Decide is a pure function, which any goroutine may call. A Policy is called by one goroutine at a time.
//
// This package is part of Duet's implementation. Its API may change in any release.
package placement
