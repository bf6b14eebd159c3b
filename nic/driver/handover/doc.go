// Package handover has what drivers share when they pass an open link to another process. [Pack]
// and [Unpack] encode a driver's state with a checksum, and an [EndSignal] lets the holder tell the
// runner that the link has been closed. Package driver defines holders and runners. The package
// needs Linux, and each value is for one goroutine at a time.
//
// This package is part of Duet's implementation. Its API may change in any release.
package handover
