//go:build !linux

package engine

// nap is a spin where no link is fast enough for it to matter.
func shortSleep() {}
