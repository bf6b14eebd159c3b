// Package nvmetest is the conformance suite that every transport passes. It
// uses only the public API, and its data is synthetic.
//
// It overwrites the first 8 MiB of the device (1 MiB for a Light target) and
// its last block. The flags -nvme.seeds and -nvme.kills make it longer.
//
// A transport's test describes its device in a [Target], and calls [Run] on the test's goroutine.
package nvmetest
