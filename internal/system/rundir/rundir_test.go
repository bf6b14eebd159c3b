package rundir

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSearchOrder(t *testing.T) {
	t.Setenv("DUET_DIR", " /set ")
	t.Setenv("XDG_RUNTIME_DIR", "/runtime")
	assert.Equal(t, []string{"/given"}, Search("/given"))
	assert.Equal(t, []string{"/set"}, Search(" "))

	t.Setenv("DUET_DIR", "")
	want := []string{"/runtime/duet", System}
	if os.Geteuid() == 0 {
		want = want[1:]
	}
	assert.Equal(t, want, Search(""))
	assert.Equal(t, want[0], Own(""))

	t.Setenv("XDG_RUNTIME_DIR", "")
	assert.Equal(t, []string{System}, Search(""))
}
