// Package fifo is a queue that stops allocating once it has reached its working size.
package fifo

// A Queue is first in, first out. The zero value is empty. Its user bounds it.
type Queue[T any] struct {
	items       []T // a power of two long
	head, count int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.count }

// Push adds an item at the back.
func (q *Queue[T]) Push(item T) {
	if q.count == len(q.items) {
		grown := make([]T, max(8, 2*q.count))
		copy(grown[copy(grown, q.items[q.head:]):], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	q.items[(q.head+q.count)&(len(q.items)-1)] = item
	q.count++
}

// Peek returns what Pop would, and keeps it.
func (q *Queue[T]) Peek() T { return q.items[q.head] }

// Pop takes the item at the front. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	var zero T
	item := q.items[q.head]
	q.items[q.head] = zero
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.count--
	return item
}
