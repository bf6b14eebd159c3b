// Package wal is kv's write-ahead log. It keeps opaque records in a [Folder], as
// checksummed log files and snapshots. docs/kv.md describes the files.
//
// [Config.Open] replays the files into a [State] and returns a [Log]. One
// goroutine, the committer, writes the records of all clients together (group
// commit). From time to time it starts a new log file and has a snapshot written
// in the background, after which the older files are removed.
//
// Any goroutine may call a Log. Only Open, Flush and Close wait for the disk.
package wal
