//go:build !linux

package snapshot

import (
	"iter"

	"github.com/duet/duet/nvme"
)

// programs finds none, because only Linux has abstract sockets.
func programs(nvme.Identity) iter.Seq[program] { return func(func(program) bool) {} }
