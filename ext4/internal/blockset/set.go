package blockset

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"github.com/duet/duet/ext4/internal/layout"
)

const pageBlocks = 1 << 15

// full is shared by the pages whose blocks are all in the set, and never changes.
var full = layout.Bitmap(bytes.Repeat([]byte{0xff}, pageBlocks/8))

// A Set is empty at first.
type Set struct {
	// pages has no entry for a page without a block.
	pages map[uint64]layout.Bitmap
}

// A span is the bits of one page that a run covers.
type span struct {
	page     uint64
	from, to uint32
}

func spans(r layout.Run) iter.Seq[span] {
	return func(yield func(span) bool) {
		for at := r.Start; at < r.End(); {
			n := min(r.End()-at, pageBlocks-at%pageBlocks)
			if !yield(span{at / pageBlocks, uint32(at % pageBlocks), uint32(at%pageBlocks + n)}) {
				return
			}
			at += n
		}
	}
}

// Empty reports that the set has no block.
func (s *Set) Empty() bool { return len(s.pages) == 0 }

// Add puts a run in the set.
func (s *Set) Add(r layout.Run) { s.fill(r, true) }

// Remove takes a run out of the set.
func (s *Set) Remove(r layout.Run) { s.fill(r, false) }

func (s *Set) fill(r layout.Run, in bool) {
	for part := range spans(r) {
		page := s.pages[part.page]
		if page.Next(nil, part.from, part.to, !in) == part.to {
			continue
		}
		if page == nil {
			page = make(layout.Bitmap, len(full))
		} else if &page[0] == &full[0] {
			page = bytes.Clone(full)
		}
		page.Fill(part.from, part.to, in)
		if s.pages == nil {
			s.pages = map[uint64]layout.Bitmap{}
		}
		switch uniform := page.Next(nil, 0, pageBlocks, !in) == pageBlocks; {
		case !uniform:
			s.pages[part.page] = page
		case in:
			s.pages[part.page] = full
		default:
			delete(s.pages, part.page)
		}
	}
}

// Present yields, in order, the parts of r that are in the set. Two of them may be adjacent.
func (s *Set) Present(r layout.Run) iter.Seq[layout.Run] { return s.runs(r, true) }

// Absent is Present for the parts that are not in the set.
func (s *Set) Absent(r layout.Run) iter.Seq[layout.Run] { return s.runs(r, false) }

func (s *Set) runs(r layout.Run, in bool) iter.Seq[layout.Run] {
	return func(yield func(layout.Run) bool) {
		for part := range spans(r) {
			page := s.pages[part.page]
			for from := page.Next(nil, part.from, part.to, in); from < part.to; {
				end := page.Next(nil, from, part.to, !in)
				if !yield(layout.Run{Start: part.page*pageBlocks + uint64(from), Count: uint64(end - from)}) {
					return
				}
				from = page.Next(nil, end, part.to, in)
			}
		}
	}
}

// Regions returns, in order, ranges that together hold every block of the set.
func (s *Set) Regions() (regions []layout.Run) {
	for _, page := range slices.Sorted(maps.Keys(s.pages)) {
		regions = append(regions, layout.Run{Start: page * pageBlocks, Count: pageBlocks})
	}
	return regions
}
