package switcher

import (
	"context"
	"sync"
	"time"
)

// An attempt is one switch. Its caller may stop waiting at any moment, so the attempt records under a lock whether the
// stack has moved. The caller then never gets an error for a switch that happened.
type attempt struct {
	ctx context.Context

	mu    sync.Mutex
	moved bool
	pause time.Duration
}

// commit moves the stack, unless the caller has given up.
func (a *attempt) commit(d SecondaryLink, on bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.ctx.Err(); err != nil {
		return err
	}
	pause, err := d.Use(on)
	a.moved, a.pause = err == nil, pause
	return err
}

// outcome returns err unless the stack has moved.
func (a *attempt) outcome(err error) (time.Duration, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.moved {
		return a.pause, nil
	}
	return 0, err
}
