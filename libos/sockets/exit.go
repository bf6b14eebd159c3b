//go:build linux && (amd64 || arm64)

package sockets

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/duet/duet/libos/internal/defaultstack"
)

// drainTimeout bounds the wait at exit. What is left after it is the finisher's.
const drainTimeout = 2 * time.Second

var exiting atomic.Bool

// BeforeExit closes the stack's sockets, and waits a bounded time for peers to acknowledge what was written.
func BeforeExit() {
	exiting.Store(true)
	writeCounters()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	go func() {
		defer cancel()
		defaultstack.Access.Drain(ctx)
	}()
	<-ctx.Done()
}

// unlessExiting returns err, but blocks for good if the process is exiting. On Linux no goroutine would
// live to see its socket closed, and one that did might log the error or call log.Fatal.
func unlessExiting(err error) error {
	if err != nil && exiting.Load() {
		select {}
	}
	return err
}
