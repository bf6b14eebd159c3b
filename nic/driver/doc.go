// Package driver defines what Duet's own drivers offer beyond package nic. [Options] are the
// settings with which a link is opened. Interfaces such as [StateReporter], [Steerer] and [DropCounter]
// are abilities that a link may have. The drivers themselves are the packages xdp, tap and dpdk,
// and the packages beneath this one are helpers that they share.
//
// # Links that outlive a process
//
//   - A holder ([Holder]) keeps a link open, but moves no frames. netd's keeper is one.
//   - A runner moves the frames of a link that another process has opened. netd's forwarder is one, and so is a finisher.
//   - A handover ([Handover]) is the descriptors and the state from which a runner resumes the link.
//   - A claim ([Claimer.Claim]) is a set of descriptors that keeps the device configured while no process has the link open.
//
// Each interface says which goroutines may call it.
//
// This package is part of Duet's implementation. Its API may change in any release.
package driver
