package block

import (
	"errors"
	"fmt"
	"syscall"
)

// ErrWritesLost is matched by the error of every Flush once acknowledged writes may have been lost.
var ErrWritesLost = errors.New("acknowledged writes may be lost")

// WritesLost returns the error of a Flush that follows such a loss. The cause must not be a timeout.
func WritesLost(cause error) error {
	return fmt.Errorf("%w: %w; open the device again, and check its contents", ErrWritesLost, cause)
}

// Unavailable returns the error of a command that fails without waiting for its
// timeout, because the device is known to be away. It matches StatusHostPath,
// and syscall.ETIMEDOUT as does every failure that a later attempt may cure.
func Unavailable(cause error) error { return unavailable{cause} }

type unavailable struct{ cause error }

func (u unavailable) Error() string { return StatusHostPath.Error() + ": " + u.cause.Error() }

// Unwrap leaves out the cause, whose errno is not the command's.
func (unavailable) Unwrap() []error { return []error{StatusHostPath, syscall.ETIMEDOUT} }
