package keyvalue

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/duet/duet/bench/internal/measure"
)

// RedisBenchmark makes a number of requests. It cannot mix commands: they are
// SETs if the workload has any. An error reply makes it exit with a failure.
func (w Workload) RedisBenchmark(server netip.AddrPort, requests int64) []string {
	command := "GET " + keyPrefix + "1__rand_int__"
	if w.Sets > 0 {
		command = "SET " + keyPrefix + "1__rand_int__ " + strings.Repeat("x", ValueSize)
	}
	return strings.Fields(fmt.Sprintf("redis-benchmark -h %s -p %d -c %d -P %d -r %d -n %d --csv %s",
		server.Addr(), server.Port(), w.Connections, w.Pipeline, w.Keys, requests, command))
}

// The columns are the rate, then the mean, least, p50, p95, p99 and longest latency.
var redisBenchmarkLine = regexp.MustCompile(`(?m)^"[GS]ET[^"]*"` + strings.Repeat(`,"(\d{1,12}\.\d+)"`, 7))

// ParseRedisBenchmark reads the report on that many requests.
func ParseRedisBenchmark(output string, requests int64) (t measure.Traffic, err error) {
	line := redisBenchmarkLine.FindStringSubmatch(output)
	if line == nil {
		return t, fmt.Errorf("redis-benchmark gave no full report: %q", output)
	}
	column := func(i int) float64 {
		number, _ := strconv.ParseFloat(line[i], 64) // the pattern admits only numbers
		return number
	}
	t = measure.Traffic{Requests: requests, P50: fromMilliseconds(column(4)), P99: fromMilliseconds(column(6))}
	t.Elapsed, err = elapsed(requests, column(1))
	return t, err
}
