package engine

// allocatorBatch is how many objects are allocated together: enough to fill a page or two.
const allocatorBatch = 64

// An Allocator makes one loop's objects in batches, so that they lie side by side. If the accepting goroutine
// allocated them one by one, those of different loops would alternate in memory, and each core's prefetcher
// would keep taking cache lines that another core is writing.
type Allocator[T any] struct{ spare []*T }

// New returns a zero T. An Allocator is not safe for concurrent use.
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
