// Package drop names the reasons for which a stack discards a frame, and counts them.
//
// All parts of a stack share one [Counts], which belongs to the goroutine that has the stack.
package drop
