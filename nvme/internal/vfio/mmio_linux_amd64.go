package vfio

const supported = true

// Package atomic will not do for registers: its store is an exchange, which also reads.

//go:noescape
func load32(register *uint32) uint32

//go:noescape
func store32(register *uint32, value uint32)

// ReadBarrier keeps later reads of DMA memory after an earlier atomic one. This processor does that by itself.
func ReadBarrier() {}
