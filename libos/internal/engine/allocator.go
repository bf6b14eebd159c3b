package engine

// allocatorBatch is enough of a connection's parts to fill a page or two.
const allocatorBatch = 64

// A Allocator makes one loop's objects in runs. Made singly by the goroutine that
// accepts, those of different loops would alternate in memory, and each core's
// prefetcher would keep taking the lines that the other is writing.
type Allocator[T any] struct{ spare []*T }

// New returns a zero T. The caller holds a lock.
func (a *Allocator[T]) New() *T {
	if len(a.spare) == 0 {
		a.spare = make([]*T, allocatorBatch)
		for i := range a.spare {
			a.spare[i] = new(T) // not one array, which a single survivor would keep whole
		}
	}
	next := a.spare[0]
	a.spare[0], a.spare = nil, a.spare[1:]
	return next
}
