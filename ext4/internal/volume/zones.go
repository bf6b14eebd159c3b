package volume

import (
	"cmp"
	"slices"
	"sort"

	"github.com/duet/duet/ext4/internal/layout"
)

// zones are the blocks that no file may own, sorted: superblocks, descriptors,
// bitmaps, inode tables and the journal.
type zones []layout.Run

func zonesOf(runs []layout.Run, journal []layout.Extent) zones {
	for _, e := range journal {
		runs = append(runs, e.Run)
	}
	slices.SortFunc(runs, func(a, b layout.Run) int { return cmp.Compare(a.Start, b.Start) })
	return runs
}

// merged joins neighbours. It reports false if two zones share a block.
func (z zones) merged() (zones, bool) {
	var out zones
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
func (z zones) from(block uint64) zones {
	return z[sort.Search(len(z), func(i int) bool { return z[i].End() > block }):]
}

func (z zones) overlap(r layout.Run) bool {
	z = z.from(r.Start)
	return len(z) > 0 && z[0].Start < r.End()
}

func (z zones) blocks() (n uint64) {
	for _, r := range z {
		n += r.Count
	}
	return n
}

func (v *Volume) inside(r layout.Run) bool {
	return r.Start > v.geo.FirstBlock && r.Start < v.geo.Blocks && r.Count <= v.geo.Blocks-r.Start
}

// ownable checks blocks that an inode claims.
func (v *Volume) ownable(in inode, r layout.Run) error {
	if !v.inside(r) || v.zones.overlap(r) {
		return v.damaged("inode %d claims block %d, which no file can own", in.ino, r.Start)
	}
	return nil
}
