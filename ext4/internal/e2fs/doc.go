// Package e2fs runs e2fsprogs on the disks of tests. The main type is Image. Call
// it from the test's goroutine, because a failure ends the test.
package e2fs
