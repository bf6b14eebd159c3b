package measure

import (
	"syscall"
	"time"
)

// Timed gives a sample with the wall time and the CPU time of work.
func Timed(work func() error) (sample Sample, err error) {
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
