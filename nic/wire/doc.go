// Package wire reads and writes protocol headers in place.
//
// A header is a byte slice with methods. Its View function checks it once, and its methods then
// stay in bounds. The bytes must be private memory: shared bytes could change after the check.
//
// The package has no state of its own, so any goroutine may call it.
//
// This package is part of Duet's implementation. Its API may change in any release.
package wire

import "encoding/binary"

var be = binary.BigEndian
