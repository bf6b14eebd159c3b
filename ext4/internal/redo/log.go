package redo

import (
	"bytes"

	"github.com/duet/duet/ext4/internal/layout"
)

const (
	// MaxContents is the most bytes of a file that one step may put in the log.
	MaxContents = 2 << 20
	// maxStep leaves a step room for 250 blocks of metadata. Steps aim at a tenth of that.
	maxStep = MaxContents + 1<<20
	// MinSize is the least memory that a Log works with.
	MinSize = headerSize + 2*(maxStep+64<<10)
	// chunkSize is the unit in which a block is compared with its last version. It is the usual size of an inode.
	chunkSize = 256
)

// A Log records one step after another. A step joins the log whole, at EndStep. A nil Log records nothing.
type Log struct {
	memory    []byte
	header    *header
	blockSize int

	running uint32 // the number of the running transaction
	// records is the used part of that transaction's half.
	records []byte
	// stepStart is where the records of the step in progress begin. If truncated is set, some of those did not fit.
	stepStart int
	truncated bool
	// overflowed says, for each half, that a step of its transaction did not fit.
	overflowed [2]bool
}

// New starts a log in zeroed memory of at least MinSize bytes.
func New(memory []byte, blockSize int) *Log {
	return &Log{memory: memory, header: headerOf(memory), blockSize: blockSize, records: halfOf(memory, 0)}
}

// Stamp makes a replay depend on a block, which now has the given contents. There are two stamps, 0 and 1.
func (l *Log) Stamp(i int, block uint64, data []byte) {
	sum := uint64(stampSum(data))
	l.header.stamps[i].block.Store(block)
	l.header.stamps[i].sums.Store(sum<<32 | sum)
}

// BeforeWrite must be told of each write to the device. It needs no lock, since one block is never written twice at once.
func (l *Log) BeforeWrite(p []byte, block uint64) {
	for i := range l.header.stamps {
		s := &l.header.stamps[i]
		if at := s.block.Load() - block; at < uint64(len(p)/l.blockSize) {
			sum, sums := stampSum(p[int(at)*l.blockSize:][:l.blockSize]), s.sums.Load()
			if sum != uint32(sums) {
				s.sums.Store(sums<<32 | uint64(sum))
			}
		}
	}
}

// Full reports that the running transaction must be committed before the next step.
func (l *Log) Full() bool { return l != nil && l.room() < maxStep }

func (l *Log) room() int { return cap(l.records) - len(l.records) }

// Fits reports that the step in progress has room, with its records of so many blocks of metadata and so many freed runs.
func (l *Log) Fits(blocks, freed int) bool {
	if l == nil {
		return true
	}
	const superblock = 1 // which the first commit changes in a step of its own
	return !l.truncated && (blocks+superblock)*(l.blockSize/chunkSize)*(recordHeaderSize+chunkSize)+freed*recordHeaderSize <= l.room()
}

// Overflowed reports that the log protects no new step, because one that did not fit is not yet committed.
func (l *Log) Overflowed() bool { return l != nil && (l.overflowed[0] || l.overflowed[1]) }

func (l *Log) add(k kind, off int64, length int, p []byte) {
	l.truncated = l.truncated || recordHeaderSize+len(p) > l.room()
	if l.truncated {
		return
	}
	l.records = native.AppendUint64(native.AppendUint32(native.AppendUint32(l.records, uint32(k)), uint32(length)), uint64(off))
	l.records = append(l.records, p...)
}

func (l *Log) offsetOf(block uint64) int64 { return int64(block) * int64(l.blockSize) }

// Metadata records a block's new version. The argument before is the last version that the running transaction has recorded, or nil.
func (l *Log) Metadata(block uint64, data, before []byte) {
	if l == nil {
		return
	}
	if before == nil {
		l.add(metadata, l.offsetOf(block), len(data), data)
		return
	}
	for at := 0; at < len(data); at += chunkSize {
		if chunk := data[at:][:chunkSize]; !bytes.Equal(chunk, before[at:][:chunkSize]) {
			l.add(metadata, l.offsetOf(block)+int64(at), chunkSize, chunk)
		}
	}
}

// FreedMetadata records that blocks of metadata were freed.
func (l *Log) FreedMetadata(r layout.Run) {
	if l != nil {
		l.add(freedMetadata, l.offsetOf(r.Start), int(r.Count)*l.blockSize, nil)
	}
}

// Contents records bytes of a file, at an offset on the disk. If their blocks are fresh, the other bytes
// of those become zeroes. If onDevice is set, the device has all whole blocks of p, so those are not copied.
func (l *Log) Contents(p []byte, off int64, fresh, onDevice bool) {
	if l == nil || len(p) == 0 {
		return
	}
	if onDevice {
		head := int(-off & int64(l.blockSize-1))
		body := (len(p) - head) / l.blockSize * l.blockSize
		l.Contents(p[:head], off, fresh, false)
		l.add(writtenThrough, off+int64(head), body, nil)
		l.Contents(p[head+body:], off+int64(head+body), fresh, false)
		return
	}
	k := contents
	if fresh {
		k = freshContents
	}
	l.add(k, off, len(p), p)
}

// EndStep makes the records since the last call a part of the log.
func (l *Log) EndStep() {
	if l == nil {
		return
	}
	if l.truncated {
		// The start of a transaction must not be replayed over the whole of it.
		l.header.halves[l.running%2].Store(0)
		l.overflowed[l.running%2] = true
	}
	l.stepStart, l.truncated = len(l.records), false
	l.publish()
}

// UndoStep drops the records since the last EndStep.
func (l *Log) UndoStep() {
	if l != nil {
		l.records, l.truncated = l.records[:l.stepStart], false
	}
}

// publish shows the running transaction to a replay, unless it builds on a step that is neither recorded nor committed.
func (l *Log) publish() {
	if !l.Overflowed() {
		l.header.halves[l.running%2].Store(uint64(l.running)<<32 | uint64(l.stepStart))
	}
}

// BeginCommit starts the next transaction. The one before the old one must have had its EndCommit.
func (l *Log) BeginCommit() {
	if l != nil {
		l.running++
		l.records, l.stepStart = halfOf(l.memory, l.running), 0
	}
}

// EndCommit forgets the committing transaction. It must come before the blocks which that has freed are used again.
func (l *Log) EndCommit() {
	if l != nil {
		l.header.halves[(l.running-1)%2].Store(0)
		l.overflowed[(l.running-1)%2] = false
		l.publish()
	}
}
