//go:build !linux && !darwin

package peercred

import "errors"

func peerUID(int) (int, error) { return -1, errors.ErrUnsupported }
