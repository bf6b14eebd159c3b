// Package wrk makes the command line of the load generator wrk, and reads its report.
package wrk

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// Command runs one thread for d, rounded up to whole seconds, and asks for what
// [Parse] needs. SIGINT makes it report sooner, within a tenth of a second.
func Command(url string, connections int, d time.Duration, headers ...string) []string {
	args := []string{
		"wrk", "--latency", "--threads", "1", "--connections", strconv.Itoa(connections),
		"--duration", fmt.Sprintf("%.0fs", math.Ceil(d.Seconds())),
	}
	for _, header := range headers {
		args = append(args, "--header", header)
	}
	return append(args, url)
}

// The limits on digits keep sums far from overflow.
const (
	count = `(\d{1,12})`
	span  = `(\d{1,9}(?:\.\d+)?(?:us|ms|s|m|h))`
)

var (
	totalLine  = regexp.MustCompile(`(?m)^ *` + count + ` requests in ` + span + `,`)
	rateLine   = regexp.MustCompile(`(?m)^Requests/sec: +(\d{1,9}\.\d\d)$`)
	p50Line    = regexp.MustCompile(`(?m)^ *50% +` + span + ` *$`)
	p99Line    = regexp.MustCompile(`(?m)^ *99% +` + span + ` *$`)
	socketLine = regexp.MustCompile(`(?m)^ *Socket errors:(?: connect ` + count + `, read ` + count + `, write ` + count + `, timeout ` + count + `$)?`)
	statusLine = regexp.MustCompile(`(?m)^ *Non-2xx or 3xx responses:(?: ` + count + `$)?`)
)

// Parse reads wrk's report. Socket errors and error statuses count as failures.
func Parse(output string) (measure.Traffic, error) {
	var t measure.Traffic
	total, rate := totalLine.FindStringSubmatch(output), rateLine.FindStringSubmatch(output)
	p50, p99 := p50Line.FindStringSubmatch(output), p99Line.FindStringSubmatch(output)
	if total == nil || rate == nil || p50 == nil || p99 == nil {
		return t, fmt.Errorf("wrk gave no full report: %q", output)
	}
	t.Requests, _ = strconv.ParseInt(total[1], 10, 64) // the patterns admit only numbers
	perSecond, _ := strconv.ParseFloat(rate[1], 64)
	if t.Requests == 0 || perSecond == 0 {
		return t, errors.New("wrk got no answer")
	}
	// The printed duration has too few digits to give the rate back.
	seconds := float64(t.Requests) / perSecond
	var errs [3]error
	t.Elapsed, errs[0] = time.ParseDuration(fmt.Sprintf("%.9fs", seconds))
	t.P50, errs[1] = time.ParseDuration(p50[1])
	t.P99, errs[2] = time.ParseDuration(p99[1])
	if err := errors.Join(errs[:]...); err != nil {
		return t, fmt.Errorf("wrk's report: %w", err)
	}
	for _, line := range []*regexp.Regexp{socketLine, statusLine} {
		match := line.FindStringSubmatch(output)
		for i := 1; i < len(match); i++ {
			n, err := strconv.ParseInt(match[i], 10, 64)
			if err != nil {
				return t, fmt.Errorf("wrk reported failures in an unknown form: %q", output)
			}
			t.Failures += n
		}
	}
	return t, nil
}
