// Package disk is a volume's only way to its device. It addresses the device by
// the file system's blocks, and shares flushes between callers (disk.go,
// batch.go). It repeats calls while the device is away (outage.go), notices
// when another program has written to the volume (guard.go), discards freed
// blocks (discard.go), and writes nothing more after the first fault (fault.go).
//
// The main type is Disk. Any goroutine may call it.
package disk
