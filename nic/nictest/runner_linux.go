package nictest

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
)

const handoverVariable = "DUET_TEST_HANDOVER"

// Runners returns a maker of commands like [testrig.Child], in which [Inherited] returns h.
func Runners(t *testing.T, h driver.Handover) func() *exec.Cmd {
	t.Helper()
	const firstExtraFile = 3
	var files []*os.File
	inherited := driver.Handover{State: h.State}
	for i, fd := range h.Descriptors {
		own, err := handover.Duplicate(fd)
		require.NoError(t, err)
		file := os.NewFile(uintptr(own), "handover")
		t.Cleanup(func() { _ = file.Close() })
		files, inherited.Descriptors = append(files, file), append(inherited.Descriptors, firstExtraFile+i)
	}
	text, err := json.Marshal(inherited)
	require.NoError(t, err)
	return func() *exec.Cmd {
		cmd := testrig.Child(t)
		cmd.ExtraFiles, cmd.Env = files, append(cmd.Env, handoverVariable+"="+string(text))
		return cmd
	}
}

// Inherited returns the handover of a child that [Runners] made.
func Inherited(t *testing.T) (h driver.Handover) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(os.Getenv(handoverVariable)), &h))
	return h
}
