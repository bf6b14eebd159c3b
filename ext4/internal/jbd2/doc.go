// Package jbd2 reads and writes ext4's journal (Linux's
// Documentation/filesystems/ext4/journal.rst). The journal is a ring of
// transactions. Each is a set of whole blocks and revocations, and ends in a commit block.
//
// The main type is Journal. One goroutine at a time may call it, except that
// any number may call ReadCopy and Abort.
package jbd2
