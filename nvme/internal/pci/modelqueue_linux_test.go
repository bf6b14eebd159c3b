package pci

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nvme/internal/spec"
)

var le = binary.LittleEndian

func (m *Model) doorbell(offset, value int) {
	index := offset / (4 << m.stride)
	assert.Zero(m.t, offset%(4<<m.stride), "a write between doorbells")
	id, q := uint16(index/2), m.submissions[uint16(index/2)]
	if index%2 == 1 {
		q = m.completions[id]
	}
	switch {
	case !m.ready || m.fatal || !m.master:
	case q == nil || value >= q.entries:
		m.t.Errorf("doorbell %d of no queue, or beyond it: %d", index, value)
	case index%2 == 1:
		q.head = value
	default:
		for q.head != value {
			c := spec.DecodeCommand((*[64]byte)(q.bytes[64*q.head:]))
			q.head = (q.head + 1) % q.entries
			m.accept(id, c)
		}
	}
}

func (m *Model) accept(queue uint16, c spec.Command) {
	assert.Less(m.t, m.find(queue, c.ID), 0, "command ID %d is in use", c.ID)
	assert.Zero(m.t, c.Flags)
	decide := m.onAdmin
	if queue != 0 {
		decide, m.io = m.onIO, append(m.io, c)
	}
	var f fate
	if decide != nil {
		f = decide(c)
	}
	switch {
	case f.hold:
		m.held = append(m.held, heldCommand{queue, c})
	case f.status != 0:
		m.complete(queue, c.ID, 0, f.status)
	default:
		m.carryOut(queue, c)
	}
}

func (m *Model) find(queue, id uint16) int {
	return slices.IndexFunc(m.held, func(h heldCommand) bool { return h.queue == queue && h.ID == id })
}

func (m *Model) carryOut(queue uint16, c spec.Command) {
	var result uint32
	var status uint16
	if queue == 0 {
		result, status = m.doAdmin(c)
	} else {
		status = m.doIO(c)
	}
	m.complete(queue, c.ID, result, spec.StatusField(status<<1))
}

// finishHeld carries out the held commands, last first, if it may still reach memory.
func (m *Model) finishHeld() {
	for _, h := range slices.Backward(m.held) {
		if m.master {
			m.carryOut(h.queue, h.Command)
		}
	}
	m.held = nil
}

func (m *Model) complete(queue, id uint16, result uint32, status spec.StatusField) {
	q := m.completions[queue]
	assert.NotEqual(m.t, q.head, (q.tail+1)%q.entries, "completion queue %d is full", queue)
	le.PutUint32(q.bytes[16*q.tail:], result)
	atomic.StoreUint32(q.lastWord(), uint32(id)|(uint32(status)|q.phase)<<16)
	q.advance()
	if q.vector >= 0 && !m.losesInterrupts {
		eventfd(m.eventfds[q.vector]).signal()
	}
}

func (q *modelQueue) lastWord() *uint32 { return (*uint32)(unsafe.Pointer(&q.bytes[16*q.tail+12])) }

func (q *modelQueue) advance() {
	q.tail++
	if q.tail == q.entries {
		q.tail, q.phase = 0, q.phase^1
	}
}

// pages follows a command's PRP entries.
func (m *Model) pages(c spec.Command, size int) (pages [][]byte) {
	take := func(address uint64) {
		if len(pages) > 0 && address%4096 != 0 || address%4 != 0 {
			m.t.Errorf("PRP entry %#x has a bad offset", address)
		}
		n := min(size, 4096-int(address%4096))
		pages, size = append(pages, m.at(address, n)), size-n
	}
	if take(c.Pointer[0]); size > 0 && size <= 4096 {
		take(c.Pointer[1])
	}
	for list := c.Pointer[1]; size > 0; {
		if entry := le.Uint64(m.at(list, 8)); list%4096 == 4088 && size > 4096 {
			list = entry
		} else {
			take(entry)
			list += 8
		}
	}
	return pages
}

func (m *Model) toHost(c spec.Command, data []byte) {
	for _, page := range m.pages(c, len(data)) {
		data = data[copy(page, data):]
	}
}

func (m *Model) fromHost(c spec.Command, data []byte) {
	for _, page := range m.pages(c, len(data)) {
		data = data[copy(data, page):]
	}
}
