package segment

// A Seq is a place in a byte stream. It wraps, so never compare it with <.
type Seq uint32

// Add returns the place n bytes on, or back if n is negative.
func (s Seq) Add(n int) Seq { return s + Seq(n) }

// Since returns how many bytes s is after t.
func (s Seq) Since(t Seq) int { return int(int32(s - t)) }

// After reports whether s is later in the stream than t.
func (s Seq) After(t Seq) bool { return int32(s-t) > 0 }

// Before reports whether s is earlier in the stream than t.
func (s Seq) Before(t Seq) bool { return int32(s-t) < 0 }

// A Range is the sequence numbers from Start up to End, which it leaves out.
type Range struct{ Start, End Seq }

// Len is negative if the range ends before it starts.
func (r Range) Len() int { return r.End.Since(r.Start) }

// Contains reports whether at is in the range.
func (r Range) Contains(at Seq) bool { return !at.Before(r.Start) && at.Before(r.End) }

// Union returns the smallest range that covers both.
func (r Range) Union(other Range) Range {
	if other.Start.Before(r.Start) {
		r.Start = other.Start
	}
	if other.End.After(r.End) {
		r.End = other.End
	}
	return r
}
