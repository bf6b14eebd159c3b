//go:build !linux && !darwin

package inspect

import "errors"

func bindPrivately(int, string) error { return errors.ErrUnsupported }
