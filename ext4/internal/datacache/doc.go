// Package datacache caches the contents of files. It keeps what small reads
// bring, gathers small writes, and lets large transfers pass without a copy.
//
// The one type is Cache. Any goroutine may call it, and calls go on while the
// disk works. The caller must see to it that nobody else reads or writes a block that it is writing.
package datacache
