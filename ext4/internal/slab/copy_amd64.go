package slab

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

//go:noescape
func moveString(to, from *byte, n int)

// copyOut is copy. For pages that are not in the processor's caches, the string instruction, which Linux also uses, beats
// the loop that Go chooses on some processors. It is slow for short strings, and on some of AMD's for misaligned ones.
func copyOut(to, from []byte) int {
	const minString, alignment = 2048, 32
	n := min(len(to), len(from))
	if n < minString || !cpu.X86.HasERMS || (uintptr(unsafe.Pointer(&to[0]))-uintptr(unsafe.Pointer(&from[0])))%alignment != 0 {
		return copy(to, from)
	}
	moveString(&to[0], &from[0], n)
	return n
}
