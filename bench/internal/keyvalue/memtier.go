package keyvalue

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// Memtier runs memtier_benchmark on one thread for d, rounded up to whole
// seconds, and has it write its report to a file. SIGINT makes it report sooner.
func (w Workload) Memtier(server netip.AddrPort, d time.Duration, reportPath string) []string {
	return append(strings.Fields(fmt.Sprintf(
		"memtier_benchmark --server %s --port %d --protocol %s --threads 1 --clients %d --pipeline %d --ratio %d:%d"+
			" --data-size %d --key-prefix %s --key-minimum %d --key-maximum %d --distinct-client-seed --randomize"+
			" --test-time %.0f --hide-histogram --json-out-file",
		server.Addr(), server.Port(), w.Protocol, w.Connections, w.Pipeline, w.Sets, w.Gets,
		ValueSize, keyPrefix, int64(firstKey), firstKey+int64(w.Keys)-1, math.Ceil(d.Seconds()))), reportPath)
}

type memtierReport struct {
	All struct {
		Totals struct {
			Count            uint32
			PerSecond        float64 `json:"Ops/sec"`
			MissesPerSecond  float64 `json:"Misses/sec"`
			ConnectionErrors uint32  `json:"Connection Errors"`
			Milliseconds     struct {
				P50 float64 `json:"p50.00"`
				P99 float64 `json:"p99.00"`
			} `json:"Percentile Latencies"`
		}
	} `json:"ALL STATS"`
}

// memtierComplaints are printed, and are not in the report.
var memtierComplaints = []string{"error response", "parsing failed", "connection dropped", "Connection error", "Restarting thread"}

// ParseMemtier reads the report and what was printed. Misses, error replies and broken connections count as failures.
//
// The caller times the run. memtier_benchmark averages its clients' seconds and
// microseconds apart, so now and then its own time, and every rate, is off by up to a second.
func ParseMemtier(report []byte, printed string, ran time.Duration) (measure.Traffic, error) {
	var r memtierReport
	if err := json.Unmarshal(report, &r); err != nil {
		return measure.Traffic{}, fmt.Errorf("memtier_benchmark's report: %w", err)
	}
	totals := r.All.Totals
	t := measure.Traffic{
		Requests: int64(totals.Count), Failures: int64(totals.ConnectionErrors), Elapsed: ran,
		P50: fromMilliseconds(totals.Milliseconds.P50), P99: fromMilliseconds(totals.Milliseconds.P99),
	}
	if t.Requests == 0 {
		return t, errNoAnswer
	}
	if misses := totals.MissesPerSecond; misses > 0 {
		t.Failures += int64(math.Ceil(float64(t.Requests) * (misses / max(totals.PerSecond, misses))))
	}
	for _, complaint := range memtierComplaints {
		t.Failures += int64(strings.Count(printed, complaint))
	}
	return t, nil
}
