//go:build linux

package main

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// progress counts the steps of the other work, so that starving it shows.
var progress atomic.Int64

func startBeside(kind string, goroutines int) error {
	var step func()
	switch kind {
	case "":
		return nil
	case "compute":
		step = func() { runtime.KeepAlive(compute(10_000)) }
	case "runnable":
		step = func() {
			runtime.KeepAlive(compute(1000))
			runtime.Gosched()
		}
	case "syscalls":
		step = func() { _ = unix.Nanosleep(new(unix.NsecToTimespec(int64(10*time.Millisecond))), nil) }
	case "collector":
		step = collectorStep()
	default:
		return fmt.Errorf("--beside %q is unknown; use compute, runnable, syscalls or collector", kind)
	}
	for range goroutines {
		go func() {
			for {
				step()
				progress.Add(1)
			}
		}()
	}
	return nil
}

// compute takes a nanosecond or two for each round, and neither allocates nor calls.
//
//go:noinline
func compute(rounds int) (x uint64) {
	for range rounds {
		x = x*6364136223846793005 + 1442695040888963407
	}
	return x
}

// A node is 64 bytes of live heap that the collector must scan.
type node struct {
	next *node
	_    [56]byte
}

// collectorStep fills the heap with 1 GiB, in many lists, and returns a whole collection of it.
func collectorStep() func() {
	const nodes = 1 << 30 / 64
	lists := make([]*node, 1<<16)
	for i := range nodes {
		lists[i>>8] = &node{next: lists[i>>8]}
	}
	return func() {
		runtime.GC()
		runtime.KeepAlive(lists)
	}
}
