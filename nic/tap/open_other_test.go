//go:build !linux

package tap

import (
	"errors"
	"testing"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

func TestOpenNeedsLinux(t *testing.T) {
	nictest.RequireRefusal(t, errors.ErrUnsupported, "Linux only", func() (nic.Link, error) { return Open("en0", driver.Options{}) })
}
