// Package ring joins two stacks in memory. [Pair] returns the two ends, and each stack takes one as
// libos.Config.Device. The rules for goroutines are those of package nic.
package ring
