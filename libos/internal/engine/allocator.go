package engine

// stockSize is enough of a connection's parts to fill a page or two.
const stockSize = 64

// A Stock makes one loop's objects in runs. Made singly by the goroutine that
// accepts, those of different loops would alternate in memory, and each core's
// prefetcher would keep taking the lines that the other is writing.
type Stock[T any] struct{ spare []*T }

// Take returns a zero T. The caller holds a lock.
func (s *Stock[T]) Take() *T {
	if len(s.spare) == 0 {
		s.spare = make([]*T, stockSize)
		for i := range s.spare {
			s.spare[i] = new(T) // not one array, which a single survivor would keep whole
		}
	}
	next := s.spare[0]
	s.spare[0], s.spare = nil, s.spare[1:]
	return next
}
