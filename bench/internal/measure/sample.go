package measure

import "time"

// Traffic is what a load generator saw.
type Traffic struct {
	Requests int64         `json:"requests"`
	Failures int64         `json:"failures"`
	Elapsed  time.Duration `json:"elapsed_ns"`
	P50      time.Duration `json:"p50_ns"`
	P99      time.Duration `json:"p99_ns"`
}

// CoreLoad is how some cores spent their time, in shares from 0 to 1.
type CoreLoad struct {
	Busy float64 `json:"busy"`
	// Softirq is part of Busy. On veth it is the receiving side's kernel work.
	Softirq float64 `json:"softirq"`
	// Stolen is the hypervisor's, and no part of Busy.
	Stolen float64 `json:"stolen"`
}

// Usage is the CPU that a round took.
type Usage struct {
	Elapsed time.Duration `json:"elapsed_ns"`
	// ServerCPU adds up all of the server's processes.
	ServerCPU time.Duration `json:"server_cpu_ns"`
	// NetdCPU is the part of ServerCPU that the network server took.
	NetdCPU     time.Duration `json:"netd_cpu_ns,omitempty"`
	ServerCores CoreLoad      `json:"server_cores"`
	LoadCores   CoreLoad      `json:"load_cores"`
}

// A Sample is one round of one contestant.
type Sample struct {
	Traffic Traffic `json:"traffic"`
	// Probe is the traffic of a kernel socket in the server, if the case has one.
	Probe Traffic `json:"probe,omitzero"`
	Usage Usage   `json:"usage"`
}
