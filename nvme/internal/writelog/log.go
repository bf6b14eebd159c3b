package writelog

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/duet/duet/nvme/internal/block"
)

// The bounds of a device's journal. A Flush starts at half of either.
const (
	MaxBytes   = 32 << 20
	MaxRecords = 16 << 10
)

// A record is a change that the target has acknowledged.
type record struct {
	op block.Op
	// durable marks FUA. Such a record has no data, and only keeps older ones from being replayed over it.
	durable        bool
	offset, length int64
	// position is where a write's data starts in the ring.
	position int
}

func recordOf(c *block.Command) record {
	r := record{op: c.Op, durable: c.FUA && c.Op != block.Discard, offset: c.Offset, length: c.Length}
	if c.Op == block.Write {
		r.length = int64(len(c.Data))
	}
	return r
}

func (r record) dataLen() int {
	if r.op == block.Write && !r.durable {
		return int(r.length)
	}
	return 0
}

// A journal keeps the changes that no Flush has covered. A host cannot tell a
// broken connection from a target that restarted and lost its cache, so it
// makes them again after either. Any goroutine may call it.
type Log struct {
	mu sync.Mutex
	// records is a ring of those numbered from first up to next.
	records     []record
	first, next uint64
	// data is a ring with used bytes, which end at head.
	data       []byte
	head, used int
	// The room that is promised to commands on their way.
	promisedRecords, promisedBytes int
	// lost is why some change may never be durable. It is never cleared.
	lost error
}

func NewLog(bytes, records int) *Log {
	return &Log{records: make([]record, records), data: make([]byte, bytes)}
}

// reserve promises room for c, if there is some, and reports whether a Flush should make more.
func (j *Log) Reserve(c *block.Command) (ok, crowded bool) {
	size := recordOf(c).dataLen()
	j.mu.Lock()
	defer j.mu.Unlock()
	count := int(j.next - j.first)
	if count+j.promisedRecords >= len(j.records) || j.used+j.promisedBytes+size > len(j.data) {
		return false, true
	}
	j.promisedRecords++
	j.promisedBytes += size
	return true, count >= len(j.records)/2 || j.used >= len(j.data)/2
}

// settle ends the promise to c, and keeps c if the target has acknowledged it.
func (j *Log) Settle(c *block.Command, acknowledged bool) {
	r := recordOf(c)
	size := r.dataLen()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.promisedRecords--
	j.promisedBytes -= size
	if !acknowledged || r.durable && j.first == j.next {
		return
	}
	r.position = j.head
	data := c.Data[:size]
	copy(j.data, data[copy(j.data[j.head:], data):])
	j.head, j.used = (j.head+size)%len(j.data), j.used+size
	*j.record(j.next) = r
	j.next++
}

func (j *Log) record(number uint64) *record { return &j.records[number%uint64(len(j.records))] }

// mark names the changes that a Flush sent after this call covers.
func (j *Log) Mark() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.next
}

// flushed forgets the changes before mark, and returns why that Flush still cannot vouch for all.
func (j *Log) Flushed(mark uint64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for ; j.first < mark; j.first++ {
		j.used -= j.record(j.first).dataLen()
	}
	if j.used == 0 {
		j.head = 0 // so that a program that flushes often touches little memory
	}
	return j.lost
}

// abandon gives up the changes before mark, and makes every later Flush fail.
func (j *Log) Abandon(mark uint64, cause error) {
	j.mu.Lock()
	if j.lost == nil {
		j.lost = fmt.Errorf("acknowledged writes may be lost: %w; open the device again, and check its contents", cause)
	}
	j.mu.Unlock()
	_ = j.Flushed(mark)
}

func (j *Log) Empty() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.first == j.next
}

// changes returns commands with the effect of the records. Each block is in at
// most one, so they may run in any order, and stopping halfway undoes nothing.
// Their data is the journal's, and stays until it is next changed.
func (j *Log) Changes() (commands []block.Command) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var newer spans
	for number := j.next; number > j.first; number-- {
		r := j.record(number - 1)
		for _, gap := range newer.add(span{r.offset, r.offset + r.length}) {
			if !r.durable {
				commands = j.appendChange(commands, r, gap)
			}
		}
	}
	return commands
}

func (j *Log) appendChange(commands []block.Command, r *record, s span) []block.Command {
	if r.op != block.Write {
		return append(commands, block.Command{Op: r.op, Offset: s.start, Length: s.end - s.start})
	}
	for s.start < s.end { // twice where the ring wraps, which is between blocks
		data := j.data[(r.position+int(s.start-r.offset))%len(j.data):]
		data = data[:min(len(data), int(s.end-s.start))]
		commands = append(commands, block.Command{Op: block.Write, Offset: s.start, Data: data})
		s.start += int64(len(data))
	}
	return commands
}

// A span is the bytes from start up to end.
type span struct{ start, end int64 }

// spans are sorted and do not touch.
type spans []span

// add joins s to the set, and returns the parts of s that were not in it.
func (set *spans) add(s span) (gaps []span) {
	old := *set
	from, _ := slices.BinarySearchFunc(old, s.start, func(o span, start int64) int { return cmp.Compare(o.end, start) })
	to, joined := from, s
	for ; to < len(old) && old[to].start <= s.end; to++ {
		if s.start < old[to].start {
			gaps = append(gaps, span{s.start, old[to].start})
		}
		s.start = old[to].end
		joined = span{min(joined.start, old[to].start), max(joined.end, old[to].end)}
	}
	if s.start < s.end {
		gaps = append(gaps, s)
	}
	*set = slices.Replace(old, from, to, joined)
	return gaps
}

// Reserving reports whether any room is reserved for a command that has not been settled.
func (j *Log) Reserving() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.promisedRecords != 0 || j.promisedBytes != 0
}
