//go:build race

package shm

import "sync/atomic"

var transfers atomic.Uint32

// orderAfterWrites tells the race detector that a read follows the writes before it, as package syscall does for a socket.
func orderAfterWrites() { transfers.Add(1) }
