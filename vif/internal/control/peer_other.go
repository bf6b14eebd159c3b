//go:build !linux

package control

import (
	"errors"
	"net"
)

// PeerOf needs Linux, as netd does.
func PeerOf(*net.UnixConn) (Peer, error) { return Peer{}, errors.ErrUnsupported }
