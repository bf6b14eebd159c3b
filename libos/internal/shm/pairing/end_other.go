//go:build !linux

package pairing

import (
	"context"
	"errors"
	"net/netip"
)

// An End is one end of a connection.
type End struct{ Local, Remote netip.AddrPort }

// Prepare fails, since only Linux has the proofs.
func Prepare(int, int) (*End, error) { return nil, errors.ErrUnsupported }

// Meet fails too.
func (*End) Meet(context.Context) (int, error) { return -1, errors.ErrUnsupported }
