//go:build !linux

package links

import (
	"io"

	"github.com/duet/duet/nic/driver"
)

// A KeptClaim is always empty, as only the drivers for Linux have claims.
type KeptClaim struct{}

// Keep does nothing.
func (*KeptClaim) Keep(io.Closer) {}

// Apply returns o.
func (*KeptClaim) Apply(o driver.Options) driver.Options { return o }

// Drop does nothing.
func (*KeptClaim) Drop() {}

// Abandon does nothing.
func (*KeptClaim) Abandon(Name) {}
