package block

import "os"

// A Signal is the Wait of a queue whose completions are announced by goroutines.
type Signal struct{ fired, closed chan struct{} }

// NewSignal returns a signal that has not fired.
func NewSignal() Signal { return Signal{make(chan struct{}, 1), make(chan struct{})} }

// Fire makes the current or the next Wait return.
func (s Signal) Fire() {
	select {
	case s.fired <- struct{}{}:
	default:
	}
}

// Wait is that of [Queue]. After End it fails, even if the signal has fired.
func (s Signal) Wait() error {
	select {
	case <-s.fired:
	case <-s.closed:
	}
	select {
	case <-s.closed:
		return os.ErrClosed
	default:
		return nil
	}
}

// End is called once, when the queue closes.
func (s Signal) End() { close(s.closed) }
