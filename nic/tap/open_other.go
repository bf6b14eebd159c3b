//go:build !linux

package tap

import (
	"errors"
	"fmt"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// Open fails: TAP devices of this kind exist only on Linux.
func Open(name string, _ driver.Options) (nic.Link, error) {
	return nil, fmt.Errorf("open tap:%s: %w: this link is Linux only; set DUET_LINK=local", name, errors.ErrUnsupported)
}

// Hold fails as Open does.
func Hold(name string, o driver.Options) (driver.Holder, error) {
	_, err := Open(name, o)
	return nil, err
}

// Abandon does nothing.
func Abandon(driver.Handover) {}

// Resume fails as Open does.
func Resume(driver.Handover) (nic.Link, error) {
	return nil, fmt.Errorf("resume a held link: %w: tap: is Linux only", errors.ErrUnsupported)
}
