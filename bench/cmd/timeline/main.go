//go:build linux

// Timeline shows the throughput of a server on a dedicated address while it is
// switched to a direct link and back, and netd's forwarder is killed and
// upgraded. `make demo-switch` and `make plot` build and run it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/duet/duet/bench/internal/command"
	"github.com/duet/duet/bench/internal/suite"
	"github.com/duet/duet/bench/internal/timeline"
)

// A shorter phase would end before a switch has drained the old link.
const shortestPhase, longestPhase = time.Second, time.Minute

var (
	bin     = flag.String("bin", "bin", "the `folder` that make filled")
	phase   = flag.Duration("phase", 2800*time.Millisecond, "the time between events")
	svgPath = flag.String("svg", "", "a `file` for the plot")
)

func main() { command.Main("timeline", run) }

func run(ctx context.Context) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%q is no flag; see --help", flag.Arg(0))
	case *phase < shortestPhase || *phase > longestPhase:
		return fmt.Errorf("--phase=%v is out of range; give %v to %v", *phase, shortestPhase, longestPhase)
	}
	workspace, err := suite.NewWorkspace(*bin)
	if err != nil {
		return err
	}
	defer workspace.Close()
	fmt.Println("Requests to hello, which starts on the shared server. A gap is a time without any answer.")
	recorder := &timeline.Recorder{Live: os.Stdout}
	if err := workspace.Timeline(ctx, *phase, recorder); err != nil {
		return err
	}
	result := recorder.Timeline()
	fmt.Printf("\n%s", result)
	if err := save(result, *svgPath); err != nil {
		return err
	}
	if result.Failures() > 0 {
		return errors.New("some requests failed; see above")
	}
	return nil
}

// save does nothing without a path.
func save(t timeline.Timeline, path string) error {
	if path == "" {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, t.SVG(), 0o644)
}
