// Package nvme is block storage that a program drives itself, with one
// interface on every transport.
//
//	dev, err := nvme.Open("file:disk.img")
//	_, err = dev.WriteAt([]byte("hello"), 1000)
//	err = dev.Sync()
//
// # URLs
//
//	file:PATH, or PATH     a file or block device, through io_uring and O_DIRECT
//	pci:ADDRESS            an NVMe drive bound to vfio-pci
//	tcp://HOST:PORT/NQN    an NVMe/TCP target
//	vhost-user:SOCKET      a vhost-user-blk target, such as SPDK's
//
// Options follow the last '?', joined by '&'. Every transport takes timeout=5s,
// readonly, memory=64MiB, queues=N and depth=N, which override the [Config].
//
// # Two forms
//
// The easy form is the methods of [Device]: any goroutine, any buffer, any
// alignment. The fast form is a [Queue] for each loop: batches of whole blocks
// in memory from [Device.Alloc], with no copy and no allocation.
//
// # Errors
//
// A failed command's error wraps a [Status]. A device that is open elsewhere or
// mounted gives syscall.EBUSY, and a closed one os.ErrClosed.
package nvme
