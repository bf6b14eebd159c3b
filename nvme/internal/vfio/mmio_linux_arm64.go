package vfio

const supported = true

// Package atomic will not do: it promises an order among processors, and says nothing of devices.

//go:noescape
func load32(register *uint32) uint32

//go:noescape
func store32(register *uint32, value uint32)

// ReadBarrier keeps later reads of DMA memory after an earlier atomic one.
func ReadBarrier()
