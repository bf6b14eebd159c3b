package writelog

import (
	"fmt"

	"github.com/duet/duet/nvme/internal/block"
)

// A Ticket is what the log knows of one open command. Its driver locks it.
type Ticket struct {
	// reserved says that the log has room for the command.
	reserved bool
	// flushing says that the device has a Flush in the command's place.
	flushing bool
	// mark is what the Flush covers.
	mark uint64
}

// Begin precedes each sending of c. It reports true if the log needs room
// first. The driver then sends a Flush in c's place, and passes its answer to End.
func (l *Log) Begin(t *Ticket, c *block.Command) (flushFirst bool) {
	l.Cancel(t, c)
	switch c.Op {
	case block.Flush:
		t.mark = l.Mark()
	case block.Write, block.WriteZeroes, block.Discard:
		var crowded bool
		t.reserved, crowded = l.Reserve(c)
		// One command flushes when the log is half full, so that the others need not stop when it is full.
		if !t.reserved || crowded && l.flushingEarly.CompareAndSwap(false, true) {
			l.Cancel(t, c)
			t.flushing, t.mark = true, l.Mark()
		}
	default:
	}
	return t.flushing
}

// End takes the device's answer to what was sent for c. It returns c's result,
// or reports that the driver must go back to Begin.
func (l *Log) End(t *Ticket, c *block.Command, answer error) (again bool, result error) {
	switch {
	case t.flushing:
		t.flushing = false
		l.FlushedForRoom(t.mark, answer)
		return true, nil
	case t.reserved:
		t.reserved = false
		l.Settle(c, answer == nil)
	case c.Op == block.Flush && answer == nil:
		return false, l.Flushed(t.mark)
	}
	return false, answer
}

// Cancel takes the place of End for a command that the device will not answer. It accepts a nil log.
func (l *Log) Cancel(t *Ticket, c *block.Command) {
	if t.reserved {
		l.Settle(c, false)
	}
	*t = Ticket{}
}

// FlushedForRoom takes the answer to a Flush that the driver sent only to make
// room. A device may report a failed write-back just once, so the log keeps the
// failure for the program's next Flush.
func (l *Log) FlushedForRoom(mark uint64, answer error) {
	if answer != nil {
		l.abandon(fmt.Errorf("the device failed to flush them: %w", answer))
	}
	_ = l.Flushed(mark)
}
