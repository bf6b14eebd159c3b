// Package commit makes a volume's changes durable, by way of the journal.
//
// A Committer decides when a transaction of package metacache is written, and
// lets concurrent syncs share one commit (commit.go, sync.go). Its logWriter
// does the writing (writer.go, datajournal.go). A Recovery replays what the last
// writer left in the journal (replay.go).
//
// The journal works in ordered mode. An ordinary commit writes the pending file
// contents and the log side by side, flushes, writes the commit block, and
// flushes again. Committed blocks reach their own places later, at a checkpoint.
//
// A Committer's callers hold the volume's lock. The methods whose names end in
// Unlocking release it while the device works, and hold it again when they return.
package commit
