package keyvalue

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/duet/duet/bench/internal/measure"
)

// MemcaslapConfig is the file that [Workload.Memcaslap] names.
func (w Workload) MemcaslapConfig() []byte {
	sets := float64(w.Sets) / float64(w.Sets+w.Gets)
	return fmt.Appendf(nil, "key\n%d %[1]d 1\nvalue\n%d %[2]d 1\ncmd\n0 %.4f\n1 %.4f\n", len(key(0)), ValueSize, sets, 1-sets)
}

// Memcaslap makes a number of requests in the binary protocol. It gets only
// keys that it has set itself, and compares one value in a hundred.
func (w Workload) Memcaslap(server netip.AddrPort, requests int64, configPath string) []string {
	return append(strings.Fields(fmt.Sprintf("memcaslap -s %s -B -T 1 -c %d -x %d -w 1k -v 0.01 -F", server, w.Connections, requests)), configPath)
}

var (
	memcaslapTotal    = regexp.MustCompile(`(?m)^Run time: \S+ Ops: (\d{1,12}) TPS: (\d{1,12}) `)
	memcaslapFailures = regexp.MustCompile(`(?m)^(?:get_misses|verify_misses|verify_failed): (\d{1,12})$`)
)

// ParseMemcaslap reads the report. Misses and wrong values count as failures.
func ParseMemcaslap(output string) (t measure.Traffic, err error) {
	total, failures := memcaslapTotal.FindStringSubmatch(output), memcaslapFailures.FindAllStringSubmatch(output, -1)
	if total == nil || len(failures) != 3 {
		return t, fmt.Errorf("memcaslap gave no full report: %q", output)
	}
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64) // the patterns admit only numbers
		return n
	}
	for _, line := range failures {
		t.Failures += number(line[1])
	}
	t.Requests = number(total[1])
	t.Elapsed, err = elapsed(t.Requests, float64(number(total[2])))
	return t, err
}
