//go:build linux

// Bench measures Duet beside its peers. `make bench` builds and runs it:
//
//	make bench ARGS='--list'
//	make bench ARGS='--cases gnet,ring --json result.json'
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
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/bench/internal/suite"
)

var (
	bin         = flag.String("bin", "bin", "the `folder` that make filled")
	caseNames   = flag.String("cases", "", "the `names` of the cases to run, with commas between (default all)")
	contestants = flag.String("contestants", "", "the `names` of the contestants to run (default all)")
	list        = flag.Bool("list", false, "list the cases and their contestants")
	rounds      = flag.Int("rounds", 0, "rounds, each with a turn for every contestant (default: the case's own)")
	duration    = flag.Duration("duration", 0, "the length of a turn (default: the case's own)")
	warmup      = flag.Duration("warmup", 500*time.Millisecond, "the load before a contestant's first turn")
	jsonPath    = flag.String("json", "", "a `file` for the results, with every round")
	wrap        = flag.String("wrap", "", "a `command` to put before each server's, whose CPU counts too; {name} is CASE-CONTESTANT")
	verbose     = flag.Bool("verbose", false, "print each round as it ends")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(ctx context.Context) error {
	options, err := optionsFromFlags()
	if err != nil {
		return err
	}
	workspace, err := suite.NewWorkspace(*bin)
	if err != nil {
		return err
	}
	defer workspace.Close()
	cases, err := suite.Select(suite.Cases(workspace), split(*caseNames), split(*contestants))
	if err != nil {
		return err
	}
	if *list {
		for _, c := range cases {
			fmt.Printf("%-14s %s\n%-14s %s\n", c.Name, c.Title, "", strings.Join(c.Names(), ", "))
		}
		return nil
	}
	if err := suite.CheckMachine(cases); err != nil {
		return err
	}
	return runCases(ctx, cases, options)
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
	return o, nil
}

func runCases(ctx context.Context, cases []suite.Case, o suite.Options) error {
	var total time.Duration
	for _, c := range cases {
		total += c.Length(o)
	}
	fmt.Printf("Figures are medians over rounds; a ratio is the median of each round's ratio to the peer. This takes about %v.\n", total.Round(time.Second))
	record := newRecord(o)
	if err := record.save(*jsonPath); err != nil { // find a bad path now
		return err
	}
	for _, c := range cases {
		result, err := c.Run(ctx, o)
		if err != nil {
			return err
		}
		fmt.Printf("\n%s", result)
		record.Cases = append(record.Cases, result)
		if err := record.save(*jsonPath); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(record.Cases, report.Case.Failed) {
		return errors.New("some requests or rounds failed; see above")
	}
	return nil
}

func split(names string) []string {
	return strings.Fields(strings.ReplaceAll(names, ",", " "))
}
