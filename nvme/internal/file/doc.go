// Package file is the transport for a file or a block device of the kernel's:
// io_uring, or plain reads and writes, past the page cache.
//
// The kernel may write to a command's buffer until the command ends, so none is
// given up at Config.Timeout. The timeouts of the kernel's own driver apply.
//
// Any goroutine may call the driver that Open returns, and its queues follow the
// rules of [block.Queue].
package file
