//go:build linux

package main

import (
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// timed gives a sample with the wall time and the CPU time of work.
func timed(work func() error) (sample measure.Sample, err error) {
	start, used := time.Now(), cpuTime()
	err = work()
	sample.Traffic.Elapsed, sample.Usage.ServerCPU = time.Since(start), cpuTime()-used
	return sample, err
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // only bad arguments fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
