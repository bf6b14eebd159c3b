package ring

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringlink"
)

// Pair returns two links that are joined queue to queue, with every offload. Each
// has at least one queue, and an MTU of at most [nic.MaxMTU]. A queue holds 1 MiB each way.
func Pair(mtu, queues int) (left, right nic.Link) { return ringlink.Pair(mtu, queues) }
