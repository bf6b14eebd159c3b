//go:build !purego

package wire

// Every arm64 processor has NEON.
const hasVectors = true

//go:noescape
func sumVectors(src *byte, n int) uint32

//go:noescape
func copySumVectors(dst, src *byte, n int) uint32
