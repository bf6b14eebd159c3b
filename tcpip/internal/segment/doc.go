// Package segment has the values that all parts of TCP share: the sequence
// number [Seq], a [Range] of them, and a received [Segment]. It has no state.
package segment
