// Package sibling passes a frame that has landed on the wrong stack to the right one.
//
// Siblings are stacks that share addresses and a link, each on queues of its own, so that one
// program can use several cores. The stack's caller joins them by implementing [Siblings].
// Each stack has one [Dispatcher], which belongs to the goroutine that has that stack.
package sibling
