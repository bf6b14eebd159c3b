//go:build linux

package suite

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

// Where everything runs. A process's GOMAXPROCS is its number of cores.
var (
	serverCore = cpu.Cores{0}
	loadCore   = cpu.Cores{1}
	bothCores  = cpu.Cores{0, 1}
)

// A Case is one benchmark.
type Case struct {
	report.Rules
	Contestants []Contestant
	load        load
	// backends run beside the load, for each contestant to call, and are not measured.
	backends []process.Command
	// pace is shortTurns if zero.
	pace pace
	// serverCores is serverCore if nil.
	serverCores cpu.Cores
	// tune, if set, changes each contestant's rig before anything runs on it.
	tune func(*rig) error
}

// A Contestant is one way to serve a case.
type Contestant struct {
	Name   string
	isPeer bool
	newRig func() (*rig, error)
	// prepare, if set, makes the files that the contestant needs.
	prepare func() error
	// tools are the programs that it runs besides those of its commands and its load.
	tools []string
	// netd, if set, is started before the servers, and measured with them.
	netd *network
	// servers are started in order, and measured together.
	servers []process.Command
	// load, if set, takes the place of the case's.
	load load
}

func (c Case) loadFor(contestant Contestant) load {
	if contestant.load != nil {
		return contestant.load
	}
	return c.load
}

// Names lists the case's contestants.
func (c Case) Names() (names []string) {
	for _, contestant := range c.Contestants {
		names = append(names, contestant.Name)
	}
	return names
}

// Select keeps the named cases and contestants. An empty list names all. A name
// may be a pattern, as of a file, and a group's name stands for its cases.
func Select(all []Case, cases, contestants []string) ([]Case, error) {
	var chosen []Case
	var knownCases, knownContestants []string
	for _, c := range all {
		knownCases = append(knownCases, c.Name, c.Group)
		if !admits(cases, c.Name) && !admits(cases, c.Group) {
			continue
		}
		knownContestants = append(knownContestants, c.Names()...)
		c.Contestants = slices.DeleteFunc(slices.Clone(c.Contestants), func(c Contestant) bool { return !admits(contestants, c.Name) })
		if len(c.Contestants) > 0 {
			chosen = append(chosen, c)
		}
	}
	if err := checkNames("case", cases, knownCases); err != nil {
		return nil, err
	}
	return chosen, checkNames("contestant", contestants, knownContestants)
}

func admits(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, name) })
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // a bad pattern matches nothing, which checkNames reports
	return matched
}

func checkNames(kind string, names, known []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(known, func(k string) bool { return matches(name, k) }) {
			slices.Sort(known)
			return fmt.Errorf("there is no %s %q here; choose from %s", kind, name, strings.Join(slices.Compact(known), ", "))
		}
	}
	return nil
}
