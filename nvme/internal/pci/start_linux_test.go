package pci

import (
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

func TestStartDescribesAndCloseShutsDown(t *testing.T) {
	r := newRig(t, NewModel(t, diskSize, 12), calm)
	require.Equal(t, block.Info{
		Transport: "pci", Model: "Synthetic drive", Serial: "S1", Size: diskSize, BlockSize: 4096,
		MaxTransfer: 512 << 10, MaxErase: 512 << 10, Queues: 2, Depth: 8,
		WriteCache: true, FUA: true, Discard: true, WriteZeroes: true,
	}, r.d.Info())
	require.Len(t, r.d.Memory(), testConfig.Memory)

	require.NoError(t, r.d.Close())
	require.True(t, r.m.isShutDown && r.m.closed && !r.m.master)
	require.Len(t, r.m.completions, 1, "the I/O queues are deleted first")
	require.ErrorIs(t, r.d.Close(), os.ErrClosed)
	_, err := r.d.Health()
	require.ErrorIs(t, err, os.ErrClosed)
}

func TestStartCopesWith(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Model)
		queues int
	}{
		"one queue":           {func(m *Model) { m.queues = 1 }, 1},
		"one vector":          {func(m *Model) { m.vectors = 1 }, 1},
		"few doorbells":       {func(m *Model) { m.stride, m.registerBytes = 8, 8<<10 }, 1},
		"version 1.0":         {func(m *Model) { m.version = 0x10000 }, 2},
		"being left running":  {func(m *Model) { m.registers[0x14], m.ready = 0x460001, true }, 2},
		"being left shutdown": {func(m *Model) { m.registers[0x14], m.ready, m.isShutDown = 0x464001, true, true }, 2},
		"being left stuck":    {func(m *Model) { m.registers[0x14], m.ready, m.stuck = 0x460001, true, true }, 2},
		"no list of namespaces": {func(m *Model) {
			m.onAdmin = func(c spec.Command) fate {
				return fate{status: spec.StatusField(bit(c.Opcode == spec.OpIdentify && c.Dword10 == 2, 2))}
			}
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			m := NewModel(t, diskSize, 9)
			c.change(m)
			r := newRig(t, m, calm)
			require.Equal(t, c.queues, r.d.Info().Queues)
			require.NoError(t, r.do(r.write(0)))
			r.requireWritten(0)
		})
	}
}

func TestNamespaceIsChosen(t *testing.T) {
	for wanted, blockSize := range map[uint32]int{0: 512, 3: 512, 7: 4096} {
		m := NewModel(t, 0, 9)
		m.disks = map[uint32]*disk{3: {bytes: make([]byte, 8192), shift: 9}, 7: {bytes: make([]byte, 8192), shift: 12}}
		d, err := start(m, options{namespace: wanted}, testConfig, calm)
		require.NoError(t, err)
		require.Equal(t, blockSize, d.Info().BlockSize)
		require.NoError(t, d.Close())
	}
}

func TestStartRefuses(t *testing.T) {
	for cause, change := range map[string]func(*Model){
		"as if it had been removed":   func(m *Model) { m.gone = true },
		"lacks the NVM command set":   func(m *Model) { m.capHigh = 0 },
		"smallest page is 8192":       func(m *Model) { m.capHigh |= 1 << 16 },
		"no doorbell":                 func(m *Model) { m.registerBytes = 4096 },
		"no active namespace":         func(m *Model) { m.disks = nil },
		"choose ns= from [2]":         func(m *Model) { m.disks = map[uint32]*disk{2: m.disks[1]} },
		"8 bytes of metadata":         func(m *Model) { m.disks[1].metadata = 8 },
		"identify itself: internal":   func(m *Model) { m.onAdmin = first(1, fate{status: spec.FieldOf(block.StatusInternal)}) },
		"for the controller to start": func(m *Model) { m.stuck, m.unresettable = true, true },
	} {
		t.Run(cause, func(t *testing.T) {
			m := NewModel(t, diskSize, 9)
			change(m)
			_, err := start(m, options{namespace: 1}, testConfig, calm)
			require.ErrorContains(t, err, cause)
			require.True(t, m.closed)
			require.Equal(t, m.starts, m.shutdowns, "a controller that was started is shut down")
		})
	}
}

func TestStartKeepsToTheTimeout(t *testing.T) {
	m := NewModel(t, diskSize, 9)
	m.onAdmin = func(spec.Command) fate { return fate{hold: true} }
	config := testConfig
	config.Timeout = 20 * time.Millisecond
	_, err := start(m, options{}, config, calm)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.True(t, m.closed)
}

func TestOptions(t *testing.T) {
	o, err := parseOptions(url.Values{"ns": {"7"}, "interrupts": {"off"}})
	require.NoError(t, err)
	require.Equal(t, options{namespace: 7, noInterrupts: true}, o)
	for _, bad := range []url.Values{{"ns": {"0"}}, {"ns": {"4294967295"}}, {"ns": {"x"}}, {"ns": {}}, {"interrupts": {"no"}}, {"digests": {""}}} {
		_, err := parseOptions(bad)
		require.Error(t, err, bad)
	}
}
