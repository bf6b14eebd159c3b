//go:build !linux

package control

import "os"

// MarkPresent needs Linux, as netd does.
func MarkPresent(string, string) []*os.File { return nil }
