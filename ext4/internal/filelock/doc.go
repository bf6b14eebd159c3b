// Package filelock keeps the advisory locks of flock(2) and fcntl(2). Only one process has a
// volume open, so they need not leave its memory. Any goroutine may use a [Table].
package filelock
