//go:build linux

package suite

import (
	"fmt"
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
	// pace is brisk if zero.
	pace pace
	// serverCores is serverCore if nil.
	serverCores cpu.Cores
}

// A Contestant is one way to serve a case.
type Contestant struct {
	Name   string
	isPeer bool
	newRig func() (*rig, error)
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

// Select keeps the named cases and contestants. An empty list names all.
func Select(all []Case, cases, contestants []string) ([]Case, error) {
	var chosen []Case
	var knownCases, knownContestants []string
	for _, c := range all {
		knownCases = append(knownCases, c.Name)
		if !admits(cases, c.Name) {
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

func admits(names []string, name string) bool { return len(names) == 0 || slices.Contains(names, name) }

func checkNames(kind string, names, known []string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			slices.Sort(known)
			return fmt.Errorf("there is no %s %q here; choose from %s", kind, name, strings.Join(slices.Compact(known), ", "))
		}
	}
	return nil
}
