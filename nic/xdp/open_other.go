//go:build !linux

package xdp

import (
	"errors"
	"fmt"

	"github.com/duet/duet/nic"
)

// Open fails: AF_XDP exists only on Linux.
func Open(iface string, _ nic.Options) (nic.Link, error) {
	return nil, fmt.Errorf("open xdp:%s: %w: AF_XDP is Linux only; set DUET_LINK=local", iface, errors.ErrUnsupported)
}
