//go:build linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
)

// newKernelRig is for a link that uses the sockets of the server's kernel.
func newKernelRig(t *testing.T, name string) *rig {
	t.Helper()
	r := newRig(t, link{name: name, duetLink: name}, testnet.VethOptions{})
	require.NoError(t, r.server.AddAddr(testnet.DuetAddr))
	return r
}

func testEndingsOnKernelSockets(t *testing.T, link string) {
	t.Run("plain", func(t *testing.T) { endingTest{rig: newKernelRig(t, link)}.run(t) })
	t.Run("loss", func(t *testing.T) { endingTest{rig: newKernelRig(t, link), loss: true}.run(t) })
	t.Run("container", func(t *testing.T) { endingTest{rig: newKernelRig(t, link), container: true, overlap: true}.run(t) })
}

// This shows that the tests of endings ask for nothing but what Linux does.
func TestEndingsOnKernel(t *testing.T) { testEndingsOnKernelSockets(t, "kernel") }

func TestEndingsOnLocal(t *testing.T) { testEndingsOnKernelSockets(t, "local") }
