// Package redo keeps a log in memory of the changes that a volume has not yet
// committed, so that another process can commit them if the program dies.
//
// The log is physical: it says which bytes of the disk change, and nothing of
// files. Its replay therefore needs no allocator, cannot run out of space, and
// gives every inode the number and the times that the program saw. Replaying a
// transaction that was already committed changes nothing.
//
// A Log writes the records (log.go), and Parse reads them into Changes (changes.go).
// Callers of a Log hold the volume's lock, except where a method says otherwise.
package redo
