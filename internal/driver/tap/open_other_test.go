//go:build !linux

package tap

import (
	"errors"
	"testing"

	"github.com/duet/duet/internal/driver"
	"github.com/duet/duet/internal/driver/nictest"
	"github.com/duet/duet/nic"
)

func TestOpenNeedsLinux(t *testing.T) {
	nictest.RequireRefusal(t, errors.ErrUnsupported, "Linux only", func() (nic.Link, error) { return Open("en0", driver.Options{}) })
}
