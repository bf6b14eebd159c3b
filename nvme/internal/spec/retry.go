package spec

import (
	"time"

	"github.com/duet/duet/nvme/internal/block"
)

// Transient reports whether the command may succeed if it is sent again. The
// status is then about the path to the namespace or its state, not about the
// command or the media, and the controller has not set Do Not Retry.
func (f StatusField) Transient() bool {
	const pathRelated = 3 // a status code type
	if f&DoNotRetry != 0 {
		return false
	}
	switch status := f.Code(); status {
	case block.StatusAbortRequested, block.StatusQueueDeleted, block.StatusInterrupted, block.StatusTransientFault,
		block.StatusNamespaceNotReady, block.StatusFormatInProgress, block.StatusSanitizeInProgress:
		return true
	default:
		return status>>8 == pathRelated
	}
}

// RetryDelays are a controller's Command Retry Delay Times, CRDT1 to CRDT3.
type RetryDelays [3]time.Duration

// For returns how long the controller wants the host to wait before it sends a
// command again. The status's Command Retry Delay field (CRD) selects the time.
func (d *RetryDelays) For(f StatusField) time.Duration {
	if crd := f >> 12 & 3; crd != 0 {
		return d[crd-1]
	}
	return 0
}
