// Package dpdk is a [nic.Link] on a DPDK port: a PCI device, or a virtual one such as
// net_af_packet, net_tap or net_memif.
//
// It needs Linux, cgo, libdpdk 22.11 or later and the build tag dpdk. In any other build, [Open]
// returns an error that says so.
//
// DPDK's environment layer starts with the first Open or Warm and stays until the process ends. The
// variable DUET_DPDK_ARGS adds to its arguments. Any goroutine may call Open, and links are
// independent of each other.
//
// This package is part of Duet's implementation. Its API may change in any release.
package dpdk
