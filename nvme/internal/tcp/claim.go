package tcp

import (
	"fmt"
	"syscall"
)

// A target lets any number of hosts in, so a second opener can be refused only on this machine.
var errClaimed = fmt.Errorf("the namespace is already open on this machine: %w; close it there first", syscall.EBUSY)
