//go:build !purego

package wire

import "golang.org/x/sys/cpu"

var hasVectors = cpu.X86.HasAVX2

//go:noescape
func sumVectors(src *byte, n int) uint32

//go:noescape
func copySumVectors(dst, src *byte, n int) uint32
