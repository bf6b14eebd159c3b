//go:build !linux

package netd

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("netd needs Linux; elsewhere, run programs with DUET_LINK=local")

// Run needs Linux.
func Run(context.Context, Config) error { return errNeedsLinux }
