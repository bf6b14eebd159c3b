package commit

import (
	"maps"
	"slices"

	"github.com/duet/duet/ext4/internal/jbd2"
)

const (
	// SmallCommitsForDataJournal is how many small commits a volume makes in the ordinary way.
	SmallCommitsForDataJournal = 32
	// maxSmallCommitBytes is the most file contents that a small commit has.
	maxSmallCommitBytes = 256 << 10
)

// A dataJournal is the state of data journaling. An ordinary commit flushes
// twice, which doubles the cost of a log file that is synced after each append.
// With data journaling, as in Linux's data=journal, a small commit puts the
// changed file contents in the journal too, and needs one write and one flush.
// That takes a format of journal whose checksums are coarser, so it is turned on
// only for a program that has made many small commits.
type dataJournal struct {
	smallCommits int
	on           bool
	// logged is the blocks of file contents that a replay would write. Until
	// they are revoked, a newer version in their places is not durable.
	logged map[uint64]struct{}
}

// due reports that the next commit should turn data journaling on.
func (j *dataJournal) due() bool { return !j.on && j.smallCommits >= SmallCommitsForDataJournal }

func (j *dataJournal) mayLog() bool { return j.on || j.due() }

// revoke adds the logged contents to the revocations of an ordinary commit, which puts all contents in their places first.
func (j *dataJournal) revoke(record jbd2.Transaction) jbd2.Transaction {
	// The block of a write that failed may be metadata by now.
	for _, b := range record.Blocks {
		delete(j.logged, b.Number)
	}
	record.Revoked = slices.AppendSeq(slices.Clip(record.Revoked), maps.Keys(j.logged))
	j.logged = nil
	return record
}

func (w *logWriter) maxLoggedData() int {
	return min(maxSmallCommitBytes/w.geo.BlockSize, w.journal.Capacity()/8)
}

// commitWithData commits a transaction if it is small and data journaling is on.
// A transaction that frees blocks is never small, because it may have to revoke them.
func (w *logWriter) commitWithData(record jbd2.Transaction, frees bool) (done bool, err error) {
	if frees {
		return false, nil
	}
	j := &w.dataJournal
	contents, small := w.data.Snapshot(w.maxLoggedData())
	defer w.data.Return()
	if small && !j.on {
		j.smallCommits++
	}
	if !small || !j.on {
		return false, nil
	}
	if j.logged == nil {
		j.logged = map[uint64]struct{}{}
	}
	for _, b := range contents {
		j.logged[b.Number] = struct{}{}
	}
	return true, w.journal.CommitAtOnce(append(record.Blocks, contents...))
}
