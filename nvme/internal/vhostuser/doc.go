// Package vhostuser is a vhost-user-blk front end: the transport for SPDK's
// vhost target and qemu-storage-daemon. It follows QEMU's "Vhost-user Protocol"
// and, for split virtqueues and the block device, virtio 1.2 §2.7 and §5.2.
//
// The back end is not trusted, and memory that it has mapped cannot be taken
// back. So it never sees the caller's buffers. Each connection has shared
// memory of its own, data is copied in and out, and all that is read from there
// goes through fetchcache. A back end that wakes after a command has timed out
// can then neither scribble on a reused buffer nor store one.
//
// The driver's supervisor goroutine replaces a session that ends, and replays
// the unflushed writes through the new one before any other command. Any
// goroutine may call the driver, and its queues follow the rules of [block.Queue].
//
// The rings are little-endian, as are all machines that Duet runs on.
package vhostuser
