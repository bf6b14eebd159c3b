//go:build linux

package main

import (
	"encoding/json"
	"os"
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
	Cases   []report.Case `json:"cases"`
}

func newRecord(o suite.Options) *record {
	r := &record{Started: time.Now(), Go: runtime.Version(), Options: o}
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
