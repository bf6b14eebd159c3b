// Package virtio reads and writes the virtio-net [Header], in which Linux's TAP devices and packet
// sockets describe the offloads of a frame. A [Record] is a header with its frame, ready for
// writev. The package needs Linux and has no state of its own, so any goroutine may call it.
//
// This package is part of Duet's implementation. Its API may change in any release.
package virtio
