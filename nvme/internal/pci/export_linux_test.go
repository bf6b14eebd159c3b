package pci

import (
	"testing"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/nvme/internal/spec"
)

// Plug puts m, instead of the machine's devices, behind every pci: URL.
func Plug(t testing.TB, m hardware) {
	before := attach
	t.Cleanup(func() { attach = before })
	attach = func(sysfs.PCIAddress) (hardware, error) { return m, nil }
}

// ReadAt reads the media.
func (m *Model) ReadAt(p []byte, off int64) error {
	m.with(func() { copy(p, m.disks[1].bytes[off:]) })
	return nil
}

// Crash sets the fatal status, and forgets the open commands.
func (m *Model) Crash() {
	m.with(func() { m.fatal = m.ready && len(m.submissions) > 1 && !m.isShutDown })
}

// Freeze makes the controller keep every I/O command until thaw.
func (m *Model) Freeze() (thaw func()) {
	m.with(func() { m.onIO = func(spec.Command) fate { return fate{hold: true} } })
	return func() {
		m.with(func() {
			m.onIO = nil
			m.finishHeld()
		})
	}
}

// An Instant is a Model whose I/O commands succeed at once and move no data.
type Instant struct {
	*Model
	// These are the rings of the one I/O queue in use.
	submissions, completions *modelQueue
}

func (m *Instant) Write32(offset, value uint32) {
	const firstBell = 0x1008
	switch {
	case offset < firstBell:
		m.Model.Write32(offset, value)
	case offset%8 == 0:
		if m.submissions == nil {
			id := uint16(offset-0x1000) / 8
			m.submissions, m.completions = m.Model.submissions[id], m.Model.completions[id]
		}
		for s, c := m.submissions, m.completions; s.head != int(value); c.advance() {
			*c.lastWord() = uint32(le.Uint16(s.bytes[64*s.head+2:])) | c.phase<<16
			s.head++
			if s.head == s.entries {
				s.head = 0
			}
		}
	}
}

// Alone does the controller's share of rounds batches, with no driver and on rings of its own.
func (m *Instant) Alone(rounds, batch int) {
	entries := m.submissions.entries
	alone := &Instant{
		submissions: &modelQueue{bytes: make([]byte, 64*entries), entries: entries},
		completions: &modelQueue{bytes: make([]byte, 16*entries), entries: entries},
	}
	for tail := 0; rounds > 0; rounds-- {
		if tail += batch; tail >= entries {
			tail -= entries
		}
		alone.Write32(0x1008, uint32(tail))
	}
}
