//go:build !linux

package tap

import (
	"errors"
	"fmt"

	"github.com/duet/duet/nic"
)

// Open fails: TAP devices of this kind exist only on Linux.
func Open(name string, _ nic.Options) (nic.Link, error) {
	return nil, fmt.Errorf("open tap:%s: %w: this link is Linux only; set DUET_LINK=local", name, errors.ErrUnsupported)
}
