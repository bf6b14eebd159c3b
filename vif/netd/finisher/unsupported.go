//go:build !linux

package finisher

import "errors"

// Run needs Linux, as netd does.
func Run() error { return errors.New("a finisher is started by netd, which needs Linux") }
