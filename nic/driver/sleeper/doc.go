// Package sleeper implements the methods Arm and Wait of a [nic.Queue] that sleeps on a descriptor.
// A [Sleeper] follows the queue's rules for goroutines, except that any goroutine may call
// [Sleeper.Fail] to report that the device is gone. The package needs Linux.
//
// This package is part of Duet's implementation. Its API may change in any release.
package sleeper
