package xdp

import "time"

// ReleaseGrace bounds the wait for a predecessor: the kernel frees a dead
// process's hold on a queue in the background.
const ReleaseGrace = 3 * time.Second
