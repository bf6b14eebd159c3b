package resp

import "slices"

// maxLCSCells bounds the table, and so the time for which LCS holds a loop.
const maxLCSCells = 16 << 20

// A run is a stretch that two strings have in common.
type run struct{ a, b, length int }

func (s *session) lcs(args [][]byte) {
	var lengthOnly, indexes, withLengths bool
	var shortest int64
	for options := args[3:]; len(options) > 0; options = options[1:] {
		switch option := options[0]; {
		case is(option, "len"):
			lengthOnly = true
		case is(option, "idx"):
			indexes = true
		case is(option, "withmatchlen"):
			withLengths = true
		case is(option, "minmatchlen") && len(options) > 1:
			var ok bool
			if shortest, ok = s.number(options[1]); !ok {
				return
			}
			options = options[1:]
		default:
			s.fail(syntaxError)
			return
		}
	}
	if lengthOnly && indexes {
		s.fail("ERR If you want both the length and indexes, please just use IDX.")
		return
	}
	s.w.Tx.Lock(args[1:3], 1)
	a := s.copyValue(s.w.Tx.Read(args[1]))
	b := s.w.Tx.Read(args[2]).Value()
	if (len(a)+1)*(len(b)+1) > maxLCSCells {
		s.fail("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len")
		return
	}
	s.w.Tx.AddWork((len(a) + 1) * (len(b) + 1))
	runs := commonRuns(a, b)
	var common []byte
	for _, r := range slices.Backward(runs) {
		common = append(common, a[r.a:r.a+r.length]...)
	}
	switch {
	case lengthOnly:
		s.integer(int64(len(common)))
	case indexes:
		s.pairs(2)
		s.texts("matches")
		s.runs(slices.DeleteFunc(runs, func(r run) bool { return int64(r.length) < shortest }), withLengths)
		s.texts("len")
		s.integer(int64(len(common)))
	default:
		s.bulk(common)
	}
}

func (s *session) runs(runs []run, withLengths bool) {
	s.array(len(runs))
	for _, r := range runs {
		if withLengths {
			s.array(3)
		} else {
			s.array(2)
		}
		for _, start := range []int{r.a, r.b} {
			s.array(2)
			s.integer(int64(start))
			s.integer(int64(start + r.length - 1))
		}
		if withLengths {
			s.integer(int64(r.length))
		}
	}
}

// commonRuns returns a longest common subsequence, last run first.
func commonRuns(a, b []byte) (runs []run) {
	width := len(b) + 1
	longest := make([]uint16, (len(a)+1)*width) // the shorter string has under 4,096 bytes
	for i := range a {
		above, row := longest[i*width:], longest[(i+1)*width:]
		for j := range b {
			if a[i] == b[j] {
				row[j+1] = above[j] + 1
			} else {
				row[j+1] = max(above[j+1], row[j])
			}
		}
	}
	for i, j := len(a), len(b); i > 0 && j > 0; {
		length := 0
		for ; i > 0 && j > 0 && a[i-1] == b[j-1]; length++ {
			i, j = i-1, j-1
		}
		switch {
		case length > 0:
			runs = append(runs, run{i, j, length})
		case longest[(i-1)*width+j] > longest[i*width+j-1]:
			i--
		default:
			j--
		}
	}
	return runs
}
