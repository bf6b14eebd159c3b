package cpu

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// GroupTime adds up the CPU time of the living processes in some process groups.
func GroupTime(groups ...int) (time.Duration, error) {
	procs, err := members(groups)
	var total time.Duration
	for _, p := range procs {
		var used unix.Timespec
		if unix.ClockGettime(processClock(p.PID), &used) == nil { // or it has just ended
			total += time.Duration(used.Nano())
		}
	}
	return total, err
}

// GroupMemory adds up their resident sets, in bytes.
func GroupMemory(groups ...int) (int64, error) {
	procs, err := members(groups)
	var total int64
	for _, p := range procs {
		if status, err := p.NewStatus(); err == nil { // or it has just ended
			total += int64(status.VmRSS)
		}
	}
	return total, err
}

func members(groups []int) (procfs.Procs, error) {
	procs, err := procfs.AllProcs()
	return slices.DeleteFunc(procs, func(p procfs.Proc) bool {
		group, err := unix.Getpgid(p.PID)
		return err != nil || !slices.Contains(groups, group)
	}), err
}

// processClock is clock_getcpuclockid(3). It counts nanoseconds, where the
// ticks in /proc are too coarse for an idle server.
func processClock(pid int) int32 {
	const schedulerClock = 2 // CPUCLOCK_SCHED
	return ^int32(pid)<<3 | schedulerClock
}
