package finisher

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/duet/duet/ext4/internal/volume"
)

var errMMP = errors.New("the volume has the feature mmp, which keeps a finisher out")

// Open is [volume.Open] for a volume whose changes are not lost when the process ends.
func Open(device volume.Device, options volume.Options) (*volume.Volume, error) {
	if options.ReadOnly {
		return volume.Open(device, options)
	}
	survival := new(volume.Survival)
	options.Survival = survival
	s, obstacle := prepare(device, survival)
	v, err := volume.Open(device, options)
	if err != nil {
		s.close()
		return nil, err
	}
	survival.Closed = s.close
	switch {
	case v.ReadOnlyReason() != nil:
		return v, nil
	case obstacle != nil:
	case v.HasMMP():
		obstacle = errMMP
	default:
		obstacle = s.start(v)
	}
	if obstacle != nil {
		survival.CommitsEachChange.Store(true)
		warn(obstacle)
	}
	return v, nil
}

var warnOnce sync.Once

// warn does not wait for the logger, which may write to the volume that is being opened.
func warn(cause error) {
	warnOnce.Do(func() {
		go slog.Warn("duet: an ext4 volume has no finisher, so it commits each change before the call returns, which is slow; "+
			"remove the cause, or set ext4.Config.Volatile if changes that were not synced may be lost when the program ends", "cause", cause)
	})
}
