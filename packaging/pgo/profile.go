//go:build cpuprofile

// The script beside this file lays it over each command, so that none has to carry a profiler.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"
)

// A profile is written in slices, because the process may be killed.
func init() {
	folder := os.Getenv("PROFILES")
	go func() {
		for slice := 0; ; slice++ {
			var profile bytes.Buffer
			if err := pprof.StartCPUProfile(&profile); err != nil {
				log.Fatal(err)
			}
			time.Sleep(time.Second)
			pprof.StopCPUProfile()
			name := fmt.Sprintf("%s-%d-%d.pprof", filepath.Base(os.Args[0]), os.Getpid(), slice)
			if err := os.WriteFile(filepath.Join(folder, name), profile.Bytes(), 0o600); err != nil {
				log.Fatal(err)
			}
		}
	}()
}
