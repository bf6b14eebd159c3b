package volume

import (
	"errors"
	"log/slog"

	"github.com/duet/duet/ext4/internal/blockset"
	"github.com/duet/duet/ext4/internal/cow"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/internal/operations/devicelabel"
)

// offerSnapshots lets `duet disk` read the volume while it is open here. The volume works without that.
func (c *deviceClaim) offerSnapshots(device Device, sync func() error) {
	var err error
	c.snapshots, err = cow.Serve(c.disk.Snapshots, devicelabel.Of(device), sync)
	if err != nil {
		slog.Warn("duet disk cannot read or back up the volume while this program has it open", "cause", err)
	}
}

// UnusedBlocks returns the blocks of a device that a copy of its volume can leave out,
// and the volume's geometry. Nothing may write to the device meanwhile.
func UnusedBlocks(device Device) (*blockset.Set, *layout.Geometry, error) {
	v, err := Open(struct{ Device }{device}, Options{ReadOnly: true, CacheBytes: minCacheBytes})
	if err != nil {
		return nil, nil, err
	}
	defer v.Close()
	unusedIn := func(g uint32) ([]layout.Run, error) {
		if err := v.lockForCall(); err != nil {
			return nil, err
		}
		defer v.unlockAfterCall()
		return v.alloc.Unused(g)
	}
	var unused blockset.Set
	for g := range v.geo.Groups {
		runs, err := unusedIn(g)
		if err != nil && !errors.Is(err, ErrDamaged) { // all of a damaged group may matter
			return nil, nil, err
		}
		for _, r := range runs {
			unused.Add(r)
		}
	}
	return &unused, v.geo, nil
}
