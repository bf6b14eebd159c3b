//go:build !race

package shm

func orderAfterWrites() {}
