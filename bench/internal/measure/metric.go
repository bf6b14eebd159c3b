package measure

import (
	"fmt"
	"slices"
	"time"
)

// A Metric is one figure that can be read from a sample.
type Metric struct {
	Name           string
	Of             func(Sample) float64
	Format         func(float64) string
	HigherIsBetter bool
	// mayBeZero says that a zero is a figure, and not the lack of one.
	mayBeZero bool
}

// The metrics. Times are in seconds, and shares run from 0 to 1.
var (
	Rate       = count("requests/s", func(s Sample) float64 { return s.Traffic.rate() })
	IOPS       = count("IOPS", Rate.Of)
	RatePerCPU = count("requests/CPU s", func(s Sample) float64 {
		return quotient(float64(s.Traffic.Requests), s.Usage.ServerCPU.Seconds())
	})
	Throughput = &Metric{Name: "MB/s", Format: formatTenths, HigherIsBetter: true, Of: func(s Sample) float64 {
		return quotient(float64(s.Traffic.Bytes)/1e6, s.Traffic.Elapsed.Seconds())
	}}
	Memory = &Metric{Name: "resident MiB", Format: formatTenths, Of: func(s Sample) float64 {
		return float64(s.Usage.ServerMemory) / (1 << 20)
	}}
	CPUPerMB = &Metric{Name: "CPU/MB", Format: formatSeconds, Of: func(s Sample) float64 {
		return quotient(s.Usage.ServerCPU.Seconds(), float64(s.Traffic.Bytes)/1e6)
	}}
	CPUPerRequest = &Metric{Name: "CPU/request", Format: formatSeconds, Of: func(s Sample) float64 {
		return quotient(s.Usage.ServerCPU.Seconds(), float64(s.Traffic.Requests))
	}}
	// CorePerRequest counts all that the server's cores did, in the kernel's threads and interrupts too.
	CorePerRequest = &Metric{Name: "core/request", Format: formatSeconds, Of: func(s Sample) float64 {
		return quotient((s.Usage.Elapsed - s.Usage.ServerUnused).Seconds(), float64(s.Traffic.Requests))
	}}
	CPUShare = &Metric{Name: "CPU share", Format: formatFineShare, mayBeZero: true, Of: func(s Sample) float64 {
		return quotient(s.Usage.ServerCPU.Seconds(), s.Usage.Elapsed.Seconds())
	}}
	NetdPerRequest = &Metric{Name: "of it netd", Format: formatSeconds, Of: func(s Sample) float64 {
		return quotient(s.Usage.NetdCPU.Seconds(), float64(s.Traffic.Requests))
	}}
	NetdShare = &Metric{Name: "netd's CPU share", Format: formatFineShare, mayBeZero: true, Of: func(s Sample) float64 {
		return quotient(s.Usage.NetdCPU.Seconds(), s.Usage.Elapsed.Seconds())
	}}

	P50      = latency("p50", func(s Sample) time.Duration { return s.Traffic.P50 })
	P99      = latency("p99", func(s Sample) time.Duration { return s.Traffic.P99 })
	OneWay   = latency("one way", func(s Sample) time.Duration { return s.Traffic.P50 / 2 })
	ProbeP50 = latency("probe p50", func(s Sample) time.Duration { return s.Probe.P50 })
	ProbeP99 = latency("probe p99", func(s Sample) time.Duration { return s.Probe.P99 })

	ServerBusy    = share("server core", func(s Sample) float64 { return s.Usage.ServerCores.Busy })
	ServerSoftirq = share("server softirq", func(s Sample) float64 { return s.Usage.ServerCores.Softirq })
	LoadBusy      = share("load core", func(s Sample) float64 { return s.Usage.LoadCores.Busy })
	LoadSoftirq   = share("load softirq", func(s Sample) float64 { return s.Usage.LoadCores.Softirq })
	Stolen        = share("stolen", func(s Sample) float64 { return max(s.Usage.ServerCores.Stolen, s.Usage.LoadCores.Stolen) })
)

// PartRate is the rate of Parts[i], which every sample must have.
func PartRate(name string, i int) *Metric {
	return count(name, func(s Sample) float64 { return s.Parts[i].rate() })
}

// Over summarises the metric over rounds.
func (m *Metric) Over(samples []Sample) Spread {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = m.Of(s)
	}
	return SpreadOf(values)
}

// Measured reports whether every sample has the metric. One that is missing
// reads as zero, which would pass for the best of latencies.
func (m *Metric) Measured(samples []Sample) bool {
	return m.mayBeZero || m.HigherIsBetter || !slices.ContainsFunc(samples, func(s Sample) bool { return m.Of(s) == 0 })
}

// AtLeastAsGood compares two values of the metric.
func (m *Metric) AtLeastAsGood(value, other float64) bool {
	if m.HigherIsBetter {
		return value >= other
	}
	return value <= other
}

func count(name string, of func(Sample) float64) *Metric {
	return &Metric{Name: name, Format: formatWhole, HigherIsBetter: true, Of: of}
}

func latency(name string, of func(Sample) time.Duration) *Metric {
	return &Metric{Name: name, Format: formatSeconds, Of: func(s Sample) float64 { return of(s).Seconds() }}
}

func share(name string, of func(Sample) float64) *Metric {
	return &Metric{Name: name, Format: formatShare, Of: of}
}

// quotient gives zero in place of the infinities, which JSON cannot hold.
func quotient(dividend, divisor float64) float64 {
	if divisor == 0 {
		return 0
	}
	return dividend / divisor
}

func formatWhole(v float64) string     { return fmt.Sprintf("%.0f", v) }
func formatTenths(v float64) string    { return fmt.Sprintf("%.1f", v) }
func formatShare(v float64) string     { return fmt.Sprintf("%.0f%%", 100*v) }
func formatFineShare(v float64) string { return fmt.Sprintf("%.2f%%", 100*v) }

func formatSeconds(v float64) string {
	switch {
	case v == 0: // not measured
		return "-"
	case v >= 1e-3:
		return fmt.Sprintf("%.2fms", v*1e3)
	case v >= 1e-5:
		return fmt.Sprintf("%.1fµs", v*1e6)
	}
	return fmt.Sprintf("%.2fµs", v*1e6)
}
