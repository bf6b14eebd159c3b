package pci

import (
	"maps"
	"slices"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nvme/internal/spec"
)

func (m *Model) doIO(c spec.Command) (status uint16) {
	d := m.disks[c.Namespace]
	if d == nil {
		return 0x00b
	}
	first, count := uint64(c.Dword10)|uint64(c.Dword11)<<32, uint64(c.Dword12&0xffff)+1
	switch c.Opcode {
	case 0x00:
		return 0
	case 0x09:
		assert.Equal(m.t, [2]uint32{0, 4}, [2]uint32{c.Dword10, c.Dword11}, "one range, to deallocate")
		var r [16]byte
		m.fromHost(c, r[:])
		first, count = le.Uint64(r[8:]), uint64(le.Uint32(r[4:]))
	}
	if first+count > uint64(len(d.bytes))>>d.shift {
		return 0x080
	}
	blocks := d.bytes[first<<d.shift:][:count<<d.shift]
	switch {
	case c.Opcode == 0x08 || c.Opcode == 0x09:
		clear(blocks)
	case m.mdts != 0 && len(blocks) > 4096<<m.mdts:
		return 0x002
	case c.Opcode == 0x01:
		m.fromHost(c, blocks)
	case c.Opcode == 0x02:
		m.toHost(c, blocks)
	default:
		return 0x001
	}
	return 0
}

func (m *Model) doAdmin(c spec.Command) (result uint32, status uint16) {
	id, entries := uint16(c.Dword10), int(c.Dword10>>16)+1
	switch c.Opcode {
	case 0x00:
		delete(m.submissions, id)
	case 0x01:
		assert.True(m.t, entries <= m.maxEntries && m.submissions[id] == nil && m.completions[id] != nil && c.Dword11 == uint32(id)<<16|1)
		m.submissions[id] = m.newQueue(c.Pointer[0], entries, 64)
	case 0x02:
		assert.Equal(m.t, [2]uint32{0xffffffff, 0x007f0002}, [2]uint32{c.Namespace, c.Dword10})
		log := make([]byte, 512)
		le.PutUint16(log[1:], 310)
		m.toHost(c, log)
	case 0x04:
		assert.Nil(m.t, m.submissions[id], "a completion queue was deleted before its submission queue")
		delete(m.completions, id)
	case 0x05:
		assert.True(m.t, entries <= m.maxEntries && m.completions[id] == nil && int(id) <= m.queues && c.Dword11&1 == 1)
		m.completions[id] = m.newQueue(c.Pointer[0], entries, 16)
		if c.Dword11&2 != 0 {
			m.completions[id].vector = int(c.Dword11 >> 16)
		}
	case 0x06:
		m.toHost(c, m.identity(c))
	case 0x08:
		m.aborts++
		i := m.find(id, uint16(c.Dword10>>16))
		if i < 0 || m.ignoresAbort {
			return 1, 0
		}
		m.complete(id, m.held[i].ID, 0, 0x007<<1|spec.DoNotRetry)
		m.held = slices.Delete(m.held, i, i+1)
	case 0x09:
		assert.True(m.t, c.Dword10 == 7 && len(m.completions) == 1, "the number of queues is set before any is made")
		return uint32(m.queues-1) * 0x10001, 0
	default:
		return 0, 0x001
	}
	return 0, 0
}

func (m *Model) identity(c spec.Command) []byte {
	b := make([]byte, 4096)
	switch d := m.disks[c.Namespace]; {
	case c.Dword10 == 1:
		copy(b[4:], "S1                  Synthetic drive")
		b[77], b[516], b[520], b[525] = m.mdts, 16, 0x0c, 1
		b[130] = 3 // CRDT2
	case c.Dword10 == 2:
		assert.GreaterOrEqual(m.t, m.version, uint32(0x10100), "version 1.0 has no list of namespaces")
		for i, id := range slices.Sorted(maps.Keys(m.disks)) {
			le.PutUint32(b[4*i:], id)
		}
	case d != nil:
		le.PutUint64(b, uint64(len(d.bytes))>>d.shift)
		b[25], b[26], b[132], b[134] = 1, 1, d.metadata, d.shift
	}
	return b
}
