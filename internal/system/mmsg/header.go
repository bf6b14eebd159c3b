// Package mmsg declares what the calls sendmmsg and recvmmsg take, since package unix does not.
package mmsg

import "golang.org/x/sys/unix"

// A Header is struct mmsghdr (sendmmsg(2)).
type Header struct {
	unix.Msghdr
	// Length is the number of bytes that the call sent or received.
	Length uint32
}
