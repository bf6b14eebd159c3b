// Package nictest is the conformance suite of package nic. A driver's test calls [Run] with a
// function that opens a [Harness]: the link, and a [Wire] at its far end. [LinkWire] makes a wire
// of a second link, and on Linux PacketWire makes one of a kernel interface.
//
// Frames are built and checked with gopacket, which shares no code with Duet.
//
// This package is part of Duet's implementation. Its API may change in any release.
package nictest
