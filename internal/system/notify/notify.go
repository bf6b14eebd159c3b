// Package notify wakes a goroutine that waits on a channel with a buffer of one. Any goroutine may call it.
package notify

// Send never blocks. If a notification is already waiting in c, the two count as one.
func Send(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
