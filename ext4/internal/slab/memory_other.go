//go:build !linux

package slab

import "golang.org/x/sys/unix"

const giveBack = unix.MADV_FREE

func avoidHugePages([]byte) {}
func useHugePages([]byte)   {}
