package inspect

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/duet/duet/internal/rundir"
)

// Find returns the stacks that this user may ask, in dir or, if that is empty, in the usual folders.
func Find(dir string) (targets []Target) {
	for _, folder := range rundir.Stacks(dir) {
		targets = append(targets, living(targetsIn(folder))...)
	}
	return targets
}

// maxNamed bounds the stacks that an error lists.
const maxNamed = 8

// Choose returns the one stack that has a name, a pid or an ID.
func Choose(ctx context.Context, dir, name string) (Target, error) {
	name = Printable(strings.TrimSpace(name))
	var found []Target
	for _, t := range Find(dir) {
		if t.ID == name || t.PID != 0 && strconv.Itoa(t.PID) == name || t.Hint == slug(name) && t.mayBeCalled(ctx, name) {
			found = append(found, t)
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

// mayBeCalled counts a program that does not answer, so that no other is taken for it.
func (t Target) mayBeCalled(ctx context.Context, name string) bool {
	report, err := t.Report(ctx)
	return report.Name == name || err != nil && !errors.Is(err, ErrGone)
}
