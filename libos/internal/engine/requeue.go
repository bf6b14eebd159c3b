package engine

// A requeuer sends a goroutine to the back of its own processor's run queue.
//
// Gosched puts it on Go's global queue instead, behind every goroutine that has
// been preempted. Where there are several loops, another's processor also often
// takes it from there, away from its cache and into contention with its own readers.
type requeuer struct {
	resumed chan struct{}
	resume  func()
}

func newRequeuer() *requeuer {
	r := &requeuer{resumed: make(chan struct{}, 1)}
	r.resume = func() { r.resumed <- struct{}{} }
	return r
}

func (r *requeuer) requeue() {
	go r.resume()
	go func() {}() // the newest goroutine runs first, and sends the one before it to the back
	<-r.resumed
}
