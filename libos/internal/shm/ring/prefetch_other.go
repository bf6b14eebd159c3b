//go:build !amd64 || purego

package ring

func prefetch(uintptr)        {}
func prefetchToWrite(uintptr) {}
