package measure

import "time"

// Traffic is what a load generator saw.
type Traffic struct {
	Requests int64         `json:"requests"`
	Failures int64         `json:"failures"`
	Elapsed  time.Duration `json:"elapsed_ns"`
	// P50 and P99 are zero if the generator does not give them.
	P50 time.Duration `json:"p50_ns"`
	P99 time.Duration `json:"p99_ns"`
	// Bytes is the payload, where its size is what a case is about.
	Bytes int64 `json:"bytes,omitempty"`
}

// Combine is the traffic of generators that ran side by side, over the first
// one's time. It has no latencies, as percentiles do not add up.
func Combine(first Traffic, others ...Traffic) Traffic {
	all := Traffic{Requests: first.Requests, Failures: first.Failures, Elapsed: first.Elapsed}
	for _, t := range others {
		all.Requests += int64(t.rate() * first.Elapsed.Seconds())
		all.Failures += t.Failures
	}
	return all
}

func (t Traffic) rate() float64 { return quotient(float64(t.Requests), t.Elapsed.Seconds()) }

// CoreLoad is how some cores spent their time, in shares from 0 to 1.
type CoreLoad struct {
	Busy float64 `json:"busy"`
	// Softirq is part of Busy. On veth it is the receiving side's kernel work.
	Softirq float64 `json:"softirq"`
	// Stolen is the hypervisor's, and no part of Busy.
	Stolen float64 `json:"stolen"`
}

// Usage is the CPU and memory that a round took.
type Usage struct {
	Elapsed time.Duration `json:"elapsed_ns"`
	// ServerCPU adds up all of the server's processes.
	ServerCPU time.Duration `json:"server_cpu_ns"`
	// NetdCPU is the part of ServerCPU that the network server took.
	NetdCPU     time.Duration `json:"netd_cpu_ns,omitempty"`
	ServerCores CoreLoad      `json:"server_cores"`
	LoadCores   CoreLoad      `json:"load_cores"`
	// ServerUnused is how long a server core was idle or stolen, on average.
	ServerUnused time.Duration `json:"server_unused_ns"`
	// ServerMemory adds up the resident sets of the server's processes, at the round's end.
	ServerMemory int64 `json:"server_memory_bytes,omitempty"`
}

// A Sample is one round of one contestant.
type Sample struct {
	Traffic Traffic `json:"traffic"`
	// Probe is the traffic of a kernel socket in the server, if the case has one.
	Probe Traffic `json:"probe,omitzero"`
	// Parts are what Traffic combines, if several generators ran.
	Parts []Traffic `json:"parts,omitempty"`
	Usage Usage     `json:"usage"`
}
