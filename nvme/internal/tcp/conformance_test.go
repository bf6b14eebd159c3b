package tcp_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

func (g *target) subject(options string) nvmetest.Target {
	return nvmetest.Target{
		URL: g.url() + options, Config: nvme.Config{Timeout: patience}, BlockSize: 1 << g.blockShift, Restart: g.restart,
		ReadBack: func(p []byte, off int64) error {
			copy(p, g.durable(int(off), len(p)))
			return nil
		},
	}
}

func TestConformanceOverTheKernel(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{inCapsule: 8192, successFlag: true})
	subject := g.subject("")
	subject.Freeze = func() func() {
		g.silent.Store(true)
		return func() { g.silent.Store(false) }
	}
	nvmetest.Run(t, subject)
}

func TestConformanceWithAFussyTarget(t *testing.T) {
	t.Parallel()
	g := newTarget(t, profile{blockShift: 12, maxData: 4096, piece: 10000, cpda: 6, padding: 12, entries: 24})
	subject := g.subject("?digests")
	subject.Light = true
	nvmetest.Run(t, subject)
}

func newStack(t *testing.T, link nic.Link, addr string) *libos.Stack {
	st, err := libos.New(libos.Config{Device: link, Addr: addr, Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Shutdown(t.Context()) }) // which has ended, so nothing is drained
	return st
}

func TestConformanceOverDuet(t *testing.T) {
	t.Parallel()
	left, right := ring.Pair(1500, 1)
	host, server := newStack(t, left, "198.18.0.1/24"), newStack(t, right, "198.18.0.2/24")
	listener, err := server.Listen("tcp", "198.18.0.2:4420")
	require.NoError(t, err)
	subject := serveTarget(t, profile{inCapsule: 4096, cpda: 3}, listener).subject("?digests=data")
	subject.Config.Dial = host.DialContext
	nvmetest.Run(t, subject)
}
