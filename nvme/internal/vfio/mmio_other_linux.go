//go:build !amd64 && !arm64

package vfio

// Open refuses, so the rest only has to compile.
const supported = false

func load32(register *uint32) uint32 { return *register }

func store32(register *uint32, value uint32) { *register = value }

// ReadBarrier does nothing where no device can be opened.
func ReadBarrier() {}
