package engine

import "runtime"

// A yielder lets the goroutines that a loop has woken run before it goes on.
//
// Gosched puts the loop on Go's global queue. Where there are several loops,
// another's processor often takes it from there, away from its cache and into
// contention with its own readers. So those loops queue up on their own processor.
type yielder struct {
	resumed chan struct{}
	resume  func()
}

// newYield returns the way to yield for one of an engine's loops.
func newYield(alone bool) func() {
	if alone {
		return runtime.Gosched
	}
	y := &yielder{resumed: make(chan struct{}, 1)}
	y.resume = func() { y.resumed <- struct{}{} }
	return y.yield
}

func (y *yielder) yield() {
	go y.resume()
	go func() {}() // the newest goroutine runs first, and sends the one before it to the back
	<-y.resumed
}
