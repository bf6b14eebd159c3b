// Package blockset is a set of block numbers. It takes a bit for each block
// near one that is in the set, and next to nothing for long runs.
//
// The one type is Set. It is not safe for concurrent use.
package blockset
