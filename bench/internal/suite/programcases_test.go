//go:build linux

package suite

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
)

var bin = flag.String("bin", "", "the `folder` that make test-programs has filled")

// This measures nothing. It shows that each contestant starts, and gives the right answer.
func TestProgramCasesStart(t *testing.T) {
	if *bin == "" {
		t.Skip("its programs take minutes to build; run make test-programs")
	}
	w, err := NewWorkspace(*bin)
	require.NoError(t, err)
	defer w.Close()
	for _, c := range w.programCases() {
		for _, contestant := range c.Contestants {
			t.Run(c.Name+"/"+contestant.Name, func(t *testing.T) {
				s, err := newInstance(t.Context(), c, contestant, "")
				require.NoError(t, err)
				s.close()
			})
		}
	}
}
