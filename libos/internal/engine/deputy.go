package engine

import "time"

// deputyInterval is how often the link is polled while a task blocks.
const deputyInterval = 2 * time.Millisecond

// depute is called before tasks run. A task may wait for the very loop that it
// holds up, as when a handler queries a database, and it may do so through
// other goroutines or loops, so no socket call can tell. The timer is set at
// most once an interval, and not at all while the loop has no tasks.
func (l *Loop) depute() {
	if !l.deputed {
		l.deputed = true
		l.deputy.Reset(deputyInterval)
	}
}

// standIn takes a turn for a loop whose tasks have not returned.
func (l *Loop) standIn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.deputed = false; l.state != dispatching {
		return
	}
	if now := clock(); since(now, l.received) >= deputyInterval/2 {
		l.receive(now)
		l.flush(now)
	}
	l.depute()
}
