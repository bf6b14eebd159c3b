package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/duet/duet/internal/system/rundir"
)

// Find returns the stacks that this user may ask, in dir or, if that is empty, in the usual folders.
func Find(dir string) []Target { return findIn(rundir.Stacks(dir)) }

func findIn(own, others []string) (targets []Target) {
	for _, folder := range own {
		targets = append(targets, removeStale(folder)...)
	}
	for _, folder := range others {
		living, _ := probeFolder(folder)
		targets = append(targets, living...)
	}
	return targets
}

// maxNamed bounds the stacks that an error lists.
const maxNamed = 8

// Choose returns the one stack that has a pid, or else an ID, or else a name.
// The pid comes first because no other program can claim it.
func Choose(ctx context.Context, dir, name string) (Target, error) {
	name = Printable(strings.TrimSpace(name))
	all := Find(dir)
	var found []Target
	for _, fits := range []func(Target) bool{
		func(t Target) bool { return t.PID != 0 && strconv.Itoa(t.PID) == name },
		func(t Target) bool { return t.ID == name },
		func(t Target) bool { return t.Hint == slug(name) && t.mayHaveName(ctx, name) },
	} {
		if found = slices.DeleteFunc(slices.Clone(all), func(t Target) bool { return !fits(t) }); len(found) > 0 {
			break
		}
	}
	switch len(found) {
	case 0:
		return Target{}, fmt.Errorf("no program is called %q; see `duet status`, as its user or as root, with its DUET_DIR", name)
	case 1:
		return found[0], nil
	}
	var choices []string
	for _, t := range found[:min(len(found), maxNamed)] {
		choices = append(choices, fmt.Sprintf("%s (pid %d, user %d)", t.ID, t.PID, t.UID))
	}
	return Target{}, fmt.Errorf("%q fits %d stacks; give the id or pid of one: %s", name, len(found), strings.Join(choices, ", "))
}

// mayHaveName reports true for a program that does not answer, so that another program is not chosen in its place.
func (t Target) mayHaveName(ctx context.Context, name string) bool {
	report, err := t.Report(ctx)
	return report.Name == name || err != nil && !errors.Is(err, ErrGone)
}
