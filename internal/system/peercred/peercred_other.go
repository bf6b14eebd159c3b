//go:build !linux && !darwin

package peercred

import "errors"

func peerOf(int) (Peer, error) { return Peer{}, errors.ErrUnsupported }
