package control

import (
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
)

// Timeout bounds each wait for the other side to take or answer a message.
const Timeout = unixmsg.Timeout

// LoadInterval is how often a program that can switch reports its load.
const LoadInterval = 250 * time.Millisecond

// HoldTime is how long a keeper holds the ports and addresses of a program that has yet to
// attach again, and how long a finisher waits for the next keeper.
const HoldTime = 30 * time.Second
