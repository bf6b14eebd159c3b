//go:build !linux && !darwin

package inspect

import "errors"

func credentials(int) (peer, error) { return peer{}, errors.ErrUnsupported }

func bindPrivately(int, string) error { return errors.ErrUnsupported }
