//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/bench/internal/suite"
)

// A record is the JSON output: the results, and where and how they were taken.
type record struct {
	Started time.Time     `json:"started"`
	CPU     string        `json:"cpu,omitempty"`
	Kernel  string        `json:"kernel,omitempty"`
	Go      string        `json:"go"`
	Options suite.Options `json:"options"`
	// LeftOut tells which programs were missing.
	LeftOut []string `json:"left_out,omitempty"`
	// Took is the time that each group took.
	Took  map[string]time.Duration `json:"took_ns"`
	Cases []report.Case            `json:"cases"`
}

func newRecord(o suite.Options) *record {
	r := &record{Started: time.Now(), Go: runtime.Version(), Options: o, Took: map[string]time.Duration{}}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		r.Kernel = unix.ByteSliceToString(system.Release[:])
	}
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := fs.CPUInfo(); len(cpus) > 0 {
			r.CPU = cpus[0].ModelName
		}
	}
	return r
}

func loadRecord(path string) (*record, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(record)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s: %w; name a file that --json wrote", path, err)
	}
	return r, nil
}

// plot does nothing without a folder.
func (r *record) plot(dir string) error {
	if dir == "" {
		return nil
	}
	for name, svg := range report.Plots(r.Cases) {
		if err := os.WriteFile(filepath.Join(dir, name), svg, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// save does nothing without a path.
func (r *record) save(path string) error {
	if path == "" {
		return nil
	}
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
