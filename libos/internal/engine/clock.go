package engine

import (
	"time"

	"github.com/duet/duet/tcpip"
)

var epoch = time.Now()

// clock reads only the monotonic clock, at half the cost of time.Now.
func clock() tcpip.Instant { return tcpip.Instant(time.Since(epoch)) }

func since(now, then tcpip.Instant) time.Duration { return time.Duration(now - then) }
