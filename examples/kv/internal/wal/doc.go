// Package wal keeps records in a folder: a checksummed log with group commit,
// and snapshots that let old logs go. docs/kv.md describes the files.
//
// Any goroutine may call a [Log]. Only Open, Flush and Close wait for the disk.
package wal
