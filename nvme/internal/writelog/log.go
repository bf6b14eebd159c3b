package writelog

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/nvme/internal/block"
)

// The bounds of a device's log. A Flush starts at half of either.
const (
	maxBytes   = 32 << 20
	maxRecords = 16 << 10
)

// A record is a change that the device has acknowledged.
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

// A Log keeps the changes that no Flush has covered.
type Log struct {
	// flushingEarly says that Begin has asked for a Flush because the log is half full.
	flushingEarly atomic.Bool

	mu sync.Mutex
	// records is a ring of those numbered from first up to next.
	records     []record
	first, next uint64
	// data is a ring with used bytes, which end at head.
	data       []byte
	head, used int
	// The room that is reserved to commands on their way.
	reservedRecords, reservedBytes int
	// lost is why some change may never be durable. It is never cleared.
	lost error
}

// For returns a log of the full size, or nil for a device that has no cache to lose.
func For(info block.Info) *Log {
	if !info.WriteCache || info.ReadOnly {
		return nil
	}
	return New(maxBytes, maxRecords)
}

// New returns a log that holds up to that many bytes of data and commands.
func New(bytes, records int) *Log {
	return &Log{records: make([]record, records), data: make([]byte, bytes)}
}

// Reserve keeps room for c, if there is some, and reports whether a Flush should make more.
func (l *Log) Reserve(c *block.Command) (ok, crowded bool) {
	size := recordOf(c).dataLen()
	l.mu.Lock()
	defer l.mu.Unlock()
	count := int(l.next - l.first)
	if count+l.reservedRecords >= len(l.records) || l.used+l.reservedBytes+size > len(l.data) {
		return false, true
	}
	l.reservedRecords++
	l.reservedBytes += size
	return true, count >= len(l.records)/2 || l.used >= len(l.data)/2
}

// Settle ends the reservation for c, and logs c if the device has acknowledged it.
func (l *Log) Settle(c *block.Command, acknowledged bool) {
	r := recordOf(c)
	size := r.dataLen()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reservedRecords--
	l.reservedBytes -= size
	if !acknowledged || r.durable && l.first == l.next {
		return
	}
	r.position = l.head
	data := c.Data[:size]
	copy(l.data, data[copy(l.data[l.head:], data):])
	l.head, l.used = (l.head+size)%len(l.data), l.used+size
	*l.record(l.next) = r
	l.next++
}

func (l *Log) record(number uint64) *record { return &l.records[number%uint64(len(l.records))] }

// Mark names the changes that a Flush sent after this call covers.
func (l *Log) Mark() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next
}

// Flushed forgets the changes before mark. It returns an error if any write has been lost.
func (l *Log) Flushed(mark uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.first < mark; l.first++ {
		l.used -= l.record(l.first).dataLen()
	}
	l.flushingEarly.Store(false)
	if l.used == 0 {
		l.head = 0 // so that a program that flushes often touches little memory
	}
	return l.lost
}

// abandon makes every later Flush fail.
func (l *Log) abandon(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost == nil {
		l.lost = block.WritesLost(cause)
	}
}

// Empty reports whether there is nothing to replay. A nil log is empty.
func (l *Log) Empty() bool {
	if l == nil {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first == l.next
}

// changes returns commands with the effect of the records. Each block is in at
// most one, so they may run in any order, and stopping halfway undoes nothing.
// Their data is the log's, and stays until it is next changed.
func (l *Log) changes() (commands []block.Command) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var newer spans
	for number := l.next; number > l.first; number-- {
		r := l.record(number - 1)
		for _, gap := range newer.add(span{r.offset, r.offset + r.length}) {
			if !r.durable {
				commands = l.appendChange(commands, r, gap)
			}
		}
	}
	return commands
}

func (l *Log) appendChange(commands []block.Command, r *record, s span) []block.Command {
	if r.op != block.Write {
		return append(commands, block.Command{Op: r.op, Offset: s.start, Length: s.end - s.start})
	}
	for s.start < s.end { // twice where the ring wraps, which is between blocks
		data := l.data[(r.position+int(s.start-r.offset))%len(l.data):]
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
func (l *Log) Reserving() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reservedRecords != 0 || l.reservedBytes != 0
}
