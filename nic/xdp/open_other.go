//go:build !linux

package xdp

import (
	"errors"
	"fmt"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// Open fails: AF_XDP exists only on Linux.
func Open(device string, _ driver.Options) (nic.Link, error) {
	return nil, fmt.Errorf("open xdp:%s: %w: AF_XDP is Linux only; set DUET_LINK=local", device, errors.ErrUnsupported)
}

// Hold fails as Open does.
func Hold(device string, o driver.Options) (driver.Holder, error) {
	_, err := Open(device, o)
	return nil, err
}

// InUse reports false.
func InUse(int) bool { return false }

// KeepOnly fails as Open does.
func KeepOnly(driver.Handover, []driver.Flow) error { return errors.ErrUnsupported }

// ReturnFlow does nothing.
func ReturnFlow(driver.Handover, driver.Flow) {}

// Abandon does nothing.
func Abandon(driver.Handover) {}

// Resume fails as Open does.
func Resume(driver.Handover) (nic.Link, error) {
	return nil, fmt.Errorf("resume a held link: %w: xdp: is Linux only", errors.ErrUnsupported)
}
