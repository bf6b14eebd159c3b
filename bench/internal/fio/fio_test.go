package fio

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/bench/internal/measure"
)

// written is synthetic, in fio's form.
const written = `note: a warning
{"jobs": [{"error": 0, "read": {"total_ios": 0}, "usr_cpu": 10.0, "sys_cpu": 40.0,
"write": {"io_bytes": 4096000, "runtime": 200, "total_ios": 1000, "short_ios": 2, "clat_ns": {"percentile": {"50.000000": 25000, "99.000000": 58000}}}}]}`

func TestParse(t *testing.T) {
	got, err := Parse(written)
	require.NoError(t, err)
	assert.Equal(t, measure.Sample{
		Traffic: measure.Traffic{Requests: 1000, Failures: 2, Bytes: 4096000, Elapsed: 200 * time.Millisecond, P50: 25000, P99: 58000},
		Usage:   measure.Usage{ServerCPU: 100 * time.Millisecond},
	}, got)
}

func TestParseRefuses(t *testing.T) {
	for complaint, output := range map[string]string{
		"no full report":    "fio: no such engine",
		"error number 5":    strings.Replace(written, `"error": 0`, `"error": 5`, 1),
		"completed nothing": strings.Replace(written, `"total_ios": 1000`, `"total_ios": 0`, 1),
	} {
		_, err := Parse(output)
		assert.ErrorContains(t, err, complaint)
	}
}

func TestCommandNamesOneFile(t *testing.T) {
	assert.Subset(t, Job{Path: "/a b:c", Depth: 32}.Command(time.Second), []string{`--filename=/a b\:c`, "--direct=1", "--iodepth=32"})
}

func FuzzParse(f *testing.F) {
	f.Add(written)
	f.Fuzz(func(t *testing.T, output string) {
		if got, err := Parse(output); err == nil {
			assert.Positive(t, min(got.Traffic.Requests, int64(got.Traffic.Elapsed)))
		}
	})
}
