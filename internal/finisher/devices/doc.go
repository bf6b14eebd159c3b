// Package devices passes a storage device from a program to the finisher of its
// volume, and makes the next program wait for that finisher. It lies between
// package nvme, which describes its devices with a [Handover], and package ext4.
//
// Any goroutine may call it.
package devices
