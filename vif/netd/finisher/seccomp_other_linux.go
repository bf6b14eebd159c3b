//go:build !amd64 && !arm64

package finisher

// filterSystemCalls has no list of calls for this processor, so a finisher here only lacks capabilities.
func filterSystemCalls() error { return nil }
