//go:build !linux

package forwarder

import "errors"

// Run needs Linux, as netd does.
func Run() error { return errors.New("a forwarder is started by netd, which needs Linux") }
