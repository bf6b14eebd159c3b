//go:build !linux

package hostnet

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"
)

// A Follower keeps an observer in step with one interface of the kernel's.
type Follower struct{}

// Follow fails, except on Linux.
func Follow(string, Observer, *slog.Logger) (*Follower, error) {
	return nil, errors.New("only on Linux can Duet share the kernel's addresses; use DUET_LINK=local")
}

// Close does nothing.
func (*Follower) Close() {}

// Reaches is false.
func (*Follower) Reaches(netip.Addr) bool { return false }

// Hold fails.
func (*Follower) Hold(bool, netip.AddrPort) (io.Closer, error) { return nil, errors.ErrUnsupported }

// Solicit does nothing.
func (*Follower) Solicit(netip.Addr) {}

func bindToDevice(int, string) error { return errors.ErrUnsupported }

// Name is never called.
func (*Follower) Name() string { return "" }
