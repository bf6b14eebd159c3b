package volume

import (
	"errors"
	"syscall"
	"time"
)

// commitInterval is how long a change waits for a commit that nobody asks for.
const commitInterval = 5 * time.Second

// errLogFull undoes a step that would overflow the redo log, and so take the earlier steps out of that.
var errLogFull = errors.New("the redo log has no room for the step")

// updateUnlocking runs change as one step. If the step lacked space that a commit will free, on
// the volume or in the redo log, it commits and runs change again. The lock is never released during change.
func (v *Volume) updateUnlocking(change func() error) error {
	for retried := false; ; retried = true {
		for (v.cache.Running().Size(v.geo) >= v.maxDirty || v.cache.Redo.Full()) && v.writable() == nil {
			if err := v.committer.CommitUnlocking(); err != nil {
				return err
			}
		}
		if err := v.writable(); err != nil {
			return err
		}
		err := v.step(func() error {
			err := change()
			if err == nil && !retried && !v.cache.StepFitsLog() {
				return errLogFull
			}
			return err
		})
		if err == nil && (v.survival.CommitsEachChange.Load() || v.cache.Redo.Overflowed()) {
			return v.committer.CommitUnlocking()
		}
		commitHelps := errors.Is(err, errLogFull) || errors.Is(err, syscall.ENOSPC) && v.cache.Freeing()
		if retried || !commitHelps {
			return err
		}
		if err := v.committer.CommitUnlocking(); err != nil {
			return err
		}
	}
}

func (v *Volume) step(change func() error) error {
	free := v.alloc.Free()
	err := v.cache.Step(change)
	if err != nil {
		v.alloc.RestoreFree(free)
	} else if !v.cache.Running().Empty() {
		v.startTimer()
	}
	return err
}

// startTimer sees to it that a commit comes. An idle volume has no timer.
func (v *Volume) startTimer() {
	if v.timer != nil {
		return
	}
	v.timer = time.AfterFunc(commitInterval, func() {
		if v.lockForCall() == nil {
			defer v.unlockAfterCall()
			v.timer = nil
			_ = v.committer.SyncUnlocking() // a failure stays in the disk's Fault, for the next write or sync
		}
	})
}

func (v *Volume) stopTimer() {
	if v.timer != nil {
		v.timer.Stop()
	}
}
