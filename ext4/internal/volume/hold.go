package volume

import (
	"math"
	"slices"
	"sync"
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// An openFile keeps an inode alive while it is held, or a call is at its contents.
type openFile struct {
	holds int
	// spans are in the order of their arrival, one for each call in progress.
	spans    []*span
	released sync.Cond
	unlinked bool
}

// A span is a claim on a range of a file's blocks, for the time that a call spends without mu.
type span struct {
	from, to  uint64
	exclusive bool
}

var wholeFile = span{0, math.MaxUint64, true}

func (v *Volume) openFile(ino uint32) *openFile {
	f := v.open[ino]
	if f == nil {
		f = &openFile{}
		f.released.L = &v.mu
		v.open[ino] = f
	}
	return f
}

// blocked reports that a span conflicts with one that came before it.
func (f *openFile) blocked(s *span) bool {
	for _, other := range f.spans {
		if other == s {
			break
		}
		if (s.exclusive || other.exclusive) && s.from < other.to && other.from < s.to {
			return true
		}
	}
	return false
}

// claim waits for its turn. Call unclaim after it.
func (v *Volume) claim(ino uint32, s *span) {
	f := v.openFile(ino)
	f.spans = append(f.spans, s)
	for f.blocked(s) {
		f.released.Wait()
	}
}

// unclaim waits if the file is now to be deleted. A failure of that is not the
// call's; it stays in the disk's Fault.
func (v *Volume) unclaim(ino uint32, s *span) {
	f := v.open[ino]
	f.spans = slices.DeleteFunc(f.spans, func(other *span) bool { return other == s })
	f.released.Broadcast()
	_ = v.closeIfIdle(ino)
}

func (v *Volume) closeIfIdle(ino uint32) error {
	f := v.open[ino]
	if f.holds > 0 || len(f.spans) > 0 {
		return nil
	}
	delete(v.open, ino)
	if !f.unlinked {
		return nil
	}
	return v.shedAll(ino)
}

// Hold keeps a file from being deleted with its last name, until as many calls of Release.
func (v *Volume) Hold(n Node) error {
	if err := v.enter(); err != nil {
		return err
	}
	defer v.leave()
	_, err := v.node(n)
	if err == nil {
		v.openFile(n.Ino).holds++
	}
	return err
}

// Release undoes a Hold, or gives EINVAL.
func (v *Volume) Release(n Node) error {
	if err := v.enter(); err != nil {
		return err
	}
	defer v.leave()
	if _, err := v.node(n); err != nil {
		return err
	}
	f := v.open[n.Ino]
	if f == nil || f.holds == 0 {
		return syscall.EINVAL
	}
	f.holds--
	return v.closeIfIdle(n.Ino)
}

// dropLink takes a name's link from an inode. It returns the inode's number if
// deleting it needs shedAll after the step.
func (v *Volume) dropLink(in inode) (unfinished uint32, err error) {
	v.touch(in, layout.Ctime)
	if in.Links() > 1 && !in.isDirectory() {
		in.SetLinks(in.Links() - 1)
		return 0, nil
	}
	in.SetLinks(0)
	if f := v.open[in.ino]; f != nil {
		v.addOrphan(in)
		f.unlinked = true
		v.step.undo = append(v.step.undo, func() { f.unlinked = false })
		return 0, reshapable(in)
	}
	if done, err := v.shed(in); done || err != nil {
		return 0, err
	}
	return in.ino, nil
}
