package cpu

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// GroupTime adds up the CPU time of the living processes in some process groups.
func GroupTime(groups ...int) (time.Duration, error) {
	procs, err := procfs.AllProcs()
	if err != nil {
		return 0, err
	}
	var total time.Duration
	for _, p := range procs {
		if group, err := unix.Getpgid(p.PID); err != nil || !slices.Contains(groups, group) {
			continue
		}
		var used unix.Timespec
		if unix.ClockGettime(processClock(p.PID), &used) == nil { // or it has just ended
			total += time.Duration(used.Nano())
		}
	}
	return total, nil
}

// processClock is clock_getcpuclockid(3). It counts nanoseconds, where the
// ticks in /proc are too coarse for an idle server.
func processClock(pid int) int32 {
	const schedulerClock = 2 // CPUCLOCK_SCHED
	return ^int32(pid)<<3 | schedulerClock
}
