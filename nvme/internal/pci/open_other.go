//go:build !linux

package pci

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/duet/duet/nvme/internal/block"
)

// Open fails, since only Linux has VFIO.
func Open(string, url.Values, block.Config) (block.Driver, error) {
	return nil, fmt.Errorf("%w: pci: needs Linux's VFIO; use a file: URL", errors.ErrUnsupported)
}
