//go:build !linux

package main

// isOpenForWriting returns false, because only Linux can tell.
func isOpenForWriting(string) bool { return false }
