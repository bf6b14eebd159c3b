package fetchcache

import (
	"errors"
	"fmt"
)

// Errors are made once, so that a flood of bad requests creates no garbage.
var (
	// ErrOutOfRange means that an offset, length or index lies outside its
	// Memory or Vector.
	ErrOutOfRange = errors.New("fetchcache: offset or length out of range")

	// ErrUnaligned means that the address of an atomic word is not a multiple
	// of its size.
	ErrUnaligned = errors.New("fetchcache: atomic word is not aligned")

	// ErrFetched means that bytes cannot be lent, because the call has read some of them.
	ErrFetched = errors.New("fetchcache: the bytes have been fetched in this call")

	// ErrLimit is wrapped by the error for an operation that might take the call
	// past Options.MaxBytes or Options.MaxRanges. The cache refuses instead of
	// evicting, since an evicted byte could be fetched twice.
	ErrLimit = errors.New("fetchcache: this call's cache is full")

	errMaxBytes  = fmt.Errorf("%w; end the call sooner or raise Options.MaxBytes", ErrLimit)
	errMaxRanges = fmt.Errorf("%w; end the call sooner or raise Options.MaxRanges", ErrLimit)
)
