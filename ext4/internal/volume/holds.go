package volume

import (
	"math"
	"sync"
	"syscall"

	"golang.org/x/sys/cpu"
)

const holdShards = 64

// warmHolds counts the holds that were taken without the volume's lock. They are on files that have
// a name, where a hold has no effect yet. They move to the table of open files before the last name goes.
type warmHolds [holdShards]struct {
	_     cpu.CacheLinePad
	mu    sync.Mutex
	holds map[Node]int
}

// add reports false unless the cache knows that the file has a name.
func (w *warmHolds) add(n Node, cache warmCache) bool {
	s := &w[n.Ino%holdShards]
	s.mu.Lock()
	defer s.mu.Unlock()
	if !cache.named(n) {
		return false
	}
	if s.holds == nil {
		s.holds = map[Node]int{}
	}
	s.holds[n]++
	return true
}

// take removes up to limit holds, and returns how many.
func (w *warmHolds) take(n Node, limit int) int {
	s := &w[n.Ino%holdShards]
	s.mu.Lock()
	defer s.mu.Unlock()
	count := s.holds[n]
	if count > limit {
		s.holds[n] = count - limit
		return limit
	}
	delete(s.holds, n)
	return count
}

func (w *warmHolds) clear() {
	for i := range w {
		w[i].mu.Lock()
		w[i].holds = nil
		w[i].mu.Unlock()
	}
}

// adoptHolds moves a file's warm holds to the table of open files. The step must
// have edited the inode, which makes the cache forget it, so that no more can be added.
func (v *Volume) adoptHolds(n Node) {
	if count := v.holds.take(n, math.MaxInt); count > 0 {
		v.open.get(n.Ino).holds += count
	}
}

// Hold keeps a file from being deleted with its last name, until as many calls of Release.
func (v *Volume) Hold(n Node) error {
	if v.holds.add(n, v.warm) {
		return nil
	}
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	_, err := v.load(n)
	if err == nil {
		v.open.get(n.Ino).holds++
	}
	return err
}

// Release undoes a Hold, or gives EINVAL.
func (v *Volume) Release(n Node) error {
	if v.holds.take(n, 1) > 0 {
		return nil
	}
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	if _, err := v.load(n); err != nil {
		return err
	}
	f := v.open.files[n.Ino]
	if f == nil || f.holds == 0 {
		// Holds are alike, so another caller may have released this one, and left its own warm one.
		if v.holds.take(n, 1) > 0 {
			return nil
		}
		return syscall.EINVAL
	}
	f.holds--
	return v.closeIfIdleUnlocking(n.Ino)
}
