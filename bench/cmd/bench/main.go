//go:build linux

// Bench measures Duet beside its peers. `make bench` builds and runs it:
//
//	make bench ARGS='--list'
//	make bench ARGS='--cases gnet,ring --json result.json'
//	make bench ARGS='--cases servers --plots docs'
//	make bench ARGS='--cases storage,redis-* --disk-dir /srv'
//	make bench ARGS='--cases gnet,http --baseline ../release/bin'
//	make bench ARGS='--cases gnet --contestants xdp --rounds 1 --duration 5s --wrap "perf record -g -o {name}.data"'
//
// Servers inherit the environment, such as DUET_POLL. A wrong answer or a failed
// request gives a non-zero exit, and a missed target does not.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/command"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/bench/internal/suite"
)

var (
	bin         = flag.String("bin", "bin", "the `folder` that make filled")
	baseline    = flag.String("baseline", "", "the `folder` that make filled in another checkout: compare with that build in place of the peers")
	caseNames   = flag.String("cases", "", "the `names` of the cases or groups to run, with commas between; * matches anything (default all)")
	contestants = flag.String("contestants", "", "the `names` of the contestants to run (default all)")
	list        = flag.Bool("list", false, "list the cases and their contestants")
	rounds      = flag.Int("rounds", 0, "rounds, each with a turn for every contestant (default: the case's own)")
	duration    = flag.Duration("duration", 0, "the length of a turn, unless it is a whole file (default: the case's own)")
	warmup      = flag.Duration("warmup", 500*time.Millisecond, "the load before a contestant's first turn, at most a turn's length")
	jsonPath    = flag.String("json", "", "a `file` for the results, with every round")
	plotDir     = flag.String("plots", "", "a `folder` for SVG plots of the group servers")
	replotPath  = flag.String("replot", "", "run nothing, and draw the plots from this JSON `file`")
	diskDir     = flag.String("disk-dir", os.TempDir(), "a `folder` on the disk to measure; it needs room for about ten times --file-mib, and 7 GiB more for the group files")
	fileMiB     = flag.Int("file-mib", 512, "the `size` of the large file in the groups storage and files")
	wrap        = flag.String("wrap", "", "a `command` to put before each server's, whose CPU counts too; {name} is CASE-CONTESTANT")
	verbose     = flag.Bool("verbose", false, "print each round as it ends")
)

func main() { command.Main("bench", run) }

func run(ctx context.Context) error {
	options, err := optionsFromFlags()
	if err != nil {
		return err
	}
	if *replotPath != "" {
		return replot()
	}
	workspace, err := suite.NewWorkspace(*bin)
	if err != nil {
		return err
	}
	defer workspace.Close()
	if err := workspace.UseDisk(*diskDir, *fileMiB); err != nil {
		return err
	}
	cases, err := suite.Select(suite.Cases(workspace), split(*caseNames), split(*contestants))
	if err != nil {
		return err
	}
	if *baseline != "" {
		other, err := suite.NewWorkspace(*baseline)
		if err != nil {
			return err
		}
		defer other.Close()
		if err := other.UseDisk(*diskDir, *fileMiB); err != nil {
			return err
		}
		cases = suite.Against(cases, suite.Cases(other))
	}
	if *list {
		for _, c := range cases {
			fmt.Printf("%-20s %s\n%-20s %s\n", c.Name, c.Title, "  "+c.Group, strings.Join(c.Names(), ", "))
		}
		fmt.Println("\nThe groups take about:", byGroup(lengths(cases, options)))
		return nil
	}
	cases, leftOut := suite.Installed(cases)
	for _, line := range leftOut {
		fmt.Println(line)
	}
	if len(cases) == 0 {
		return errors.New("nothing is left to run; install what is named above")
	}
	if err := suite.CheckMachine(cases); err != nil {
		return err
	}
	return runCases(ctx, cases, leftOut, options)
}

func optionsFromFlags() (suite.Options, error) {
	o := suite.Options{Rounds: *rounds, Warmup: *warmup, Duration: *duration, Wrap: *wrap, Progress: log.New(io.Discard, "", 0)}
	if *verbose {
		o.Progress = log.Default()
	}
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("%q is no flag; name cases with --cases", flag.Arg(0))
	case o.Rounds < 0 || o.Duration < 0 || o.Warmup < 0:
		return o, errors.New("--rounds, --duration and --warmup cannot be negative; leave them out for the defaults")
	}
	if info, err := os.Stat(*plotDir); *plotDir != "" && (err != nil || !info.IsDir()) {
		return o, fmt.Errorf("--plots %s is no folder; make it first", *plotDir)
	}
	return o, nil
}

func runCases(ctx context.Context, cases []suite.Case, leftOut []string, o suite.Options) error {
	fmt.Printf("Figures are medians over rounds; a ratio is the median of each round's ratio to the peer.\nThis takes about: %s\n", byGroup(lengths(cases, o)))
	record := newRecord(o)
	record.LeftOut = leftOut
	if err := record.save(*jsonPath); err != nil { // find a bad path now
		return err
	}
	for _, c := range cases {
		start := time.Now()
		result, err := c.Run(ctx, o)
		if err != nil {
			return err
		}
		result.Took = time.Since(start)
		_, printErr := fmt.Printf("\n%s", result)
		record.Cases = append(record.Cases, result)
		record.Took[c.Group] += result.Took
		if err := errors.Join(printErr, record.save(*jsonPath), record.plot(*plotDir)); err != nil {
			return err
		}
	}
	fmt.Printf("%s\nThis took: %s\n", report.Summary(record.Cases), byGroup(record.Took))
	if slices.ContainsFunc(record.Cases, report.Case.Failed) {
		return errors.New("some requests or rounds failed; see above")
	}
	return nil
}

func replot() error {
	if *plotDir == "" {
		return errors.New("--replot draws plots; name their folder with --plots")
	}
	record, err := loadRecord(*replotPath)
	if err != nil {
		return err
	}
	return record.plot(*plotDir)
}

func lengths(cases []suite.Case, o suite.Options) map[string]time.Duration {
	groups := map[string]time.Duration{}
	for _, c := range cases {
		groups[c.Group] += c.Length(o)
	}
	return groups
}

func byGroup(times map[string]time.Duration) string {
	var parts []string
	for _, group := range slices.Sorted(maps.Keys(times)) {
		parts = append(parts, fmt.Sprint(group, " ", times[group].Round(time.Second)))
	}
	return strings.Join(parts, ", ")
}

func split(names string) []string {
	return strings.Fields(strings.ReplaceAll(names, ",", " "))
}
