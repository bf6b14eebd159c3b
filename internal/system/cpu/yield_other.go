//go:build !linux

package cpu

// Yield does nothing, since only on Linux does Duet poll for another process.
func Yield() {}
