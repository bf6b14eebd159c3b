package volume

import (
	"cmp"
	"errors"
	"io"
	"sync/atomic"

	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/redo"
)

// Survival says how changes that are not yet committed outlive the process. The zero value lets them be lost.
type Survival struct {
	// Log is zeroed memory for a log of package redo. Whoever still has it after the process has died calls Finish.
	Log []byte
	// LogsLargeWrites is for a device that may forget its cache when the process dies.
	LogsLargeWrites bool
	// CommitsEachChange makes a call that changes anything return only when that is durable. It may be switched at any time.
	CommitsEachChange atomic.Bool
	// Closed, if not nil, is called at the end of the volume's first Close. The log is not used after that.
	Closed func()
}

// errRedone ends the Open that has committed a log.
var errRedone = errors.New("the log has been committed")

// Finish commits the log of a program that has died with the volume open, and leaves the volume as Close does.
// It writes nothing if another program has written to the volume meanwhile.
func Finish(device Device, log *io.SectionReader) error {
	for _, options := range []Options{{finishes: log}, {}} {
		options.CacheBytes, options.MaxOutage = minCacheBytes, -1
		v, err := Open(device, options)
		if errors.Is(err, errRedone) {
			continue
		}
		if err != nil {
			return err
		}
		if err := cmp.Or(v.ReadOnlyReason(), v.Close()); err != nil {
			return err
		}
	}
	return nil
}

// HasMMP reports that the volume has multiple mount protection, which would keep a finisher out too.
func (v *Volume) HasMMP() bool { return v.geo.Incompat&layout.MMP != 0 }

// SyncBeforeDeviceCloses is Sync, but from now on no call waits for a device that is away.
func (v *Volume) SyncBeforeDeviceCloses() error {
	v.disk.StopWaiting()
	return v.Sync()
}

// redoUnlocking replays the journal, and commits the log on top of it. It gives errRedone if all went well.
func (o *opener) redoUnlocking() error {
	changes, err := redo.Parse(o.options.finishes, o.geo.BlockSize, o.geo.Blocks)
	if err != nil {
		return err
	}
	if err := changes.CheckStamps(o.disk.ReadRaw); err != nil {
		return err
	}
	for _, r := range changes.WrittenThrough {
		for block := r.Start; block < r.End(); block++ {
			delete(o.recovery, block) // data journaling has left an older version in the journal
		}
	}
	if err := o.replay(); err != nil {
		return err
	}
	return cmp.Or(o.committer.RedoUnlocking(changes), errRedone)
}

// startLog comes before the first step. Anyone who replays the journal or writes to the volume changes one of the two superblocks.
func (o *opener) startLog() error {
	if o.survival.Log == nil {
		return nil
	}
	log, data := redo.New(o.survival.Log, o.geo.BlockSize), make([]byte, o.geo.BlockSize)
	for i, block := range []uint64{o.geo.SuperBlock(), o.journalExtents[0].Start} {
		if err := o.disk.ReadRaw(data, block); err != nil {
			return err
		}
		log.Stamp(i, block, data)
	}
	o.cache.Redo, o.disk.BeforeWrite = log, log.BeforeWrite
	return nil
}
