package alloc

import (
	"cmp"
	"slices"
	"sort"

	"github.com/duet/duet/ext4/internal/layout"
)

// Zones are sorted ranges of blocks. A volume's system zones are its
// superblocks, descriptors, bitmaps, inode tables and journal.
type Zones []layout.Run

// ZonesOf sorts ranges and the blocks of extents together.
func ZonesOf(runs []layout.Run, extents []layout.Extent) Zones {
	for _, e := range extents {
		runs = append(runs, e.Run)
	}
	slices.SortFunc(runs, func(a, b layout.Run) int { return cmp.Compare(a.Start, b.Start) })
	return runs
}

// Merged joins neighbours. It reports false if two zones share a block.
func (z Zones) Merged() (Zones, bool) {
	var out Zones
	for _, r := range z {
		switch last := len(out) - 1; {
		case r.Count == 0:
		case last < 0 || out[last].End() < r.Start:
			out = append(out, r)
		case out[last].End() == r.Start:
			out[last].Count += r.Count
		default:
			return nil, false
		}
	}
	return out, true
}

// from leaves out the zones that end before a block.
func (z Zones) from(block uint64) Zones {
	return z[sort.Search(len(z), func(i int) bool { return z[i].End() > block }):]
}

// Overlap reports that a range shares a block with one of the zones.
func (z Zones) Overlap(r layout.Run) bool {
	z = z.from(r.Start)
	return len(z) > 0 && z[0].Start < r.End()
}

// Inside reports that a range lies within the volume, after its first block.
func (a *Allocator) Inside(r layout.Run) bool {
	return r.Start > a.geo.FirstBlock && r.Start < a.geo.Blocks && r.Count <= a.geo.Blocks-r.Start
}

// Ownable reports that a file may own a range of blocks.
func (a *Allocator) Ownable(r layout.Run) bool { return a.Inside(r) && !a.zones.Overlap(r) }

// Capacity is the number of blocks outside the system zones.
func (a *Allocator) Capacity() uint64 {
	blocks := a.geo.Blocks
	for _, r := range a.zones {
		blocks -= r.Count
	}
	return blocks
}
