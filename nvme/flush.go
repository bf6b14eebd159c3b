package nvme

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/duet/duet/nvme/internal/block"
)

// ErrWritesLost is matched by the error of a Sync or Flush once writes that the
// device acknowledged may have been lost, as when it fails to write its cache.
// Every later one fails too, until the device is opened again.
var ErrWritesLost = block.ErrWritesLost

// A flushHistory remembers a device's first failure to write its cache. A page
// cache drops what it could not write and says so once, perhaps to another
// caller. So a later Flush that succeeds proves nothing.
type flushHistory struct{ lost atomic.Pointer[error] }

// result takes the device's answer to a Flush, and returns the caller's.
func (h *flushHistory) result(answer error) error {
	if answer != nil && !losesWrites(answer) {
		return answer
	}
	if answer != nil {
		lost := answer
		if !errors.Is(answer, ErrWritesLost) {
			lost = block.WritesLost(fmt.Errorf("a flush failed: %w", answer))
		}
		h.lost.CompareAndSwap(nil, &lost)
	}
	if lost := h.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

// losesWrites tells a Flush that ran and failed from one that was refused or never answered.
func losesWrites(err error) bool {
	const mediaErrors = 2 // a status code type
	status, _ := errors.AsType[Status](err)
	return status>>8 == mediaErrors || status == block.StatusCapacityExceeded || status == block.StatusInternal
}
