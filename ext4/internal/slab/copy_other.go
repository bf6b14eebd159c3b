//go:build !amd64

package slab

func copyOut(to, from []byte) int { return copy(to, from) }
