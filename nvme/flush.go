package nvme

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/duet/duet/nvme/internal/block"
)

// A flushHistory remembers a device's first failure to write its cache. A page
// cache drops what it could not write and says so once, perhaps to another
// caller. So a later Flush that succeeds vouches for nothing.
type flushHistory struct{ lost atomic.Pointer[error] }

// judge takes the device's answer to a Flush, and returns the caller's.
func (h *flushHistory) judge(answer error) error {
	if answer == nil {
		if lost := h.lost.Load(); lost != nil {
			return *lost
		}
		return nil
	}
	if losesWrites(answer) {
		lost := fmt.Errorf("an earlier flush failed, so writes may be lost: %w; open the device again, and check its contents", answer)
		h.lost.CompareAndSwap(nil, &lost)
	}
	return answer
}

// losesWrites tells a Flush that ran and failed from one that was refused or never answered.
func losesWrites(err error) bool {
	const mediaErrors = 2 // a status code type
	status, _ := errors.AsType[Status](err)
	return status>>8 == mediaErrors || status == block.StatusCapacityExceeded || status == block.StatusInternal
}
