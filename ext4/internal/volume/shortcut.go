package volume

import (
	"maps"
	"slices"

	"github.com/duet/duet/ext4/internal/jbd2"
)

// An ordinary commit flushes twice, which doubles the cost of a log that is
// synced after each append. The shortcut puts the few changed blocks of file
// contents into the journal too, as Linux's data=journal does, and so needs one
// write and one flush. It needs another format of journal, whose checksums are
// coarser, so it opens only for a program that has made many small commits.
const (
	smallCommitsForShortcut = 32
	maxShortcutBytes        = 256 << 10
)

type shortcut struct {
	smallCommits int
	shortcutOpen bool
	// loggedData is the blocks of file contents that a replay would write. Until
	// they are revoked, a newer version in their places is not durable.
	loggedData map[uint64]struct{}
}

func (s *shortcut) shortcutDue() bool {
	return !s.shortcutOpen && s.smallCommits >= smallCommitsForShortcut
}

func (v *Volume) maxLoggedData() int {
	return min(maxShortcutBytes/v.geo.BlockSize, v.journal.Capacity()/8)
}

// takeShortcut commits a transaction if it is small. One that frees blocks may
// have to revoke them, and is never.
func (v *Volume) takeShortcut(record jbd2.Transaction, frees bool) (taken bool, err error) {
	if frees {
		return false, nil
	}
	contents, small := v.data.Snapshot(v.maxLoggedData())
	if small && !v.shortcutOpen {
		v.smallCommits++
	}
	if !small || !v.shortcutOpen {
		return false, nil
	}
	if v.loggedData == nil {
		v.loggedData = map[uint64]struct{}{}
	}
	for _, b := range contents {
		v.loggedData[b.Number] = struct{}{}
	}
	return true, v.journal.CommitAtOnce(append(record.Blocks, contents...))
}

// revokeLoggedData is for an ordinary commit, which puts all contents in their places first.
func (v *Volume) revokeLoggedData(record jbd2.Transaction) jbd2.Transaction {
	// The block of a write that failed may be metadata by now.
	for _, b := range record.Blocks {
		delete(v.loggedData, b.Number)
	}
	record.Revoked = slices.AppendSeq(slices.Clip(record.Revoked), maps.Keys(v.loggedData))
	v.loggedData = nil
	return record
}
