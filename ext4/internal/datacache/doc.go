// Package datacache holds the contents of files on their way to the disk. It
// gathers small writes, and lets large ones pass without a copy. It keeps blocks
// for a while after they are written, so that a write to a part of one need not read it first.
//
// The one type is Cache. Any goroutine may call it, and calls go on while the
// disk works. The caller must see to it that nobody else reads or writes a block that it is writing.
package datacache
