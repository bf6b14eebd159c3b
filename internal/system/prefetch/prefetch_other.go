//go:build !amd64 || purego

package prefetch

// ToRead does nothing on this processor.
func ToRead(uintptr, int) {}

// ToWrite does nothing on this processor.
func ToWrite(uintptr, int) {}
