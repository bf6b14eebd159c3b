// Package tap is a [nic.Link] on a Linux TAP device. The stack is a separate machine, and the
// kernel is at the other end of the wire. Frames carry virtio-net headers, so neither side computes
// checksums for, or segments, what it sends to the other.
//
// It needs Linux 4.15 and access to /dev/net/tun. Creating a device needs CAP_NET_ADMIN; the owner
// of one that exists needs no capability.
//
// The link's Up says whether the kernel's side of the device is up. The device has a carrier for as
// long as it is open.
//
// The link is no [driver.Steerer]. The kernel sends a flow to the queue that last wrote a frame of
// it, and one that it does not remember to a queue chosen by a hash with a secret key.
//
// The rules for goroutines are those of package nic.
//
// This package is part of Duet's implementation. Its API may change in any release.
package tap
