//go:build !linux

package finisher

import (
	"errors"

	"github.com/duet/duet/ext4/internal/volume"
)

var errNotLinux = errors.New("finishers run only on Linux")

type standby struct{}

func prepare(volume.Device, *volume.Survival) (*standby, error) { return nil, errNotLinux }

func (*standby) start(*volume.Volume) error { return errNotLinux }
func (*standby) close()                     {}
