// Package cpu reads how much CPU processes and cores have used, and what memory processes hold.
package cpu

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/duet/duet/bench/internal/measure"
)

// Cores lists cores by the kernel's numbers.
type Cores []int

// String is the form that taskset takes.
func (c Cores) String() string {
	numbers := make([]string, len(c))
	for i, core := range c {
		numbers[i] = strconv.Itoa(core)
	}
	return strings.Join(numbers, ",")
}

// Times holds each core's counters from /proc/stat.
type Times map[int64]procfs.CPUStat

// ReadTimes returns the counters as they stand.
func ReadTimes() (Times, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	stat, err := fs.Stat()
	return stat.CPU, err
}

// Load tells how the cores, taken together, spent the time between two readings.
func (c Cores) Load(before, after Times) measure.CoreLoad {
	var busy, softirq, stolen, idle float64
	for _, core := range c {
		b, a := before[int64(core)], after[int64(core)]
		busy += busyTime(a) - busyTime(b)
		softirq += a.SoftIRQ - b.SoftIRQ
		stolen += a.Steal - b.Steal
		idle += a.Idle + a.Iowait - b.Idle - b.Iowait
	}
	total := busy + stolen + idle
	if total <= 0 {
		return measure.CoreLoad{}
	}
	return measure.CoreLoad{Busy: busy / total, Softirq: softirq / total, Stolen: stolen / total}
}

// Unused returns how long a core was idle or stolen between two readings, on average. The kernel
// measures these times, whereas it only samples the others at each tick.
func (c Cores) Unused(before, after Times) time.Duration {
	var seconds float64
	for _, core := range c {
		b, a := before[int64(core)], after[int64(core)]
		seconds += a.Idle + a.Iowait + a.Steal - b.Idle - b.Iowait - b.Steal
	}
	return time.Duration(seconds * float64(time.Second) / float64(len(c)))
}

// busyTime leaves guests out, as the kernel counts them in User and Nice too.
func busyTime(s procfs.CPUStat) float64 { return s.User + s.Nice + s.System + s.IRQ + s.SoftIRQ }
