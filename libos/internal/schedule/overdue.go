package schedule

import "time"

// A loop can be kept from its turn by the goroutines ahead of it, or by a
// handler that it runs itself. These say when another goroutine steps in.
const (
	// SendOverdue is how long writes wait for the loop to send them as one batch.
	SendOverdue = 300 * time.Microsecond
	// ReceiveOverdue is how long frames wait for the loop before a writer takes them in.
	ReceiveOverdue = 5 * time.Millisecond
	// HandlerOverdue is how often a timer takes a turn while a handler holds the loop up.
	HandlerOverdue = 2 * time.Millisecond
)
