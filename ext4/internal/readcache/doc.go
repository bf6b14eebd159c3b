// Package readcache answers warm reads of a volume without its lock. It keeps copies of file
// contents (pages.go), and of attributes, names and the targets of symbolic links (records.go).
// It holds nothing that is unwritten, so it may forget anything at any time.
//
// A Cache belongs to one volume, and takes its memory from a Pool, which volumes may share. A pool
// lies outside Go's heap, grows with use, and shrinks when memory is short (pool.go).
//
// Any goroutine may look things up. The volume must keep each method that stores something
// from running at the same time as a change to that thing, and must announce each change before it makes it.
package readcache
