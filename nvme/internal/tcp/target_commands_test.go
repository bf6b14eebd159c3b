package tcp_test

import (
	"slices"
	"strings"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

func (s *session) fabrics(c *spec.Command, data []byte) {
	switch register := spec.Register(c.Dword11); {
	case c.Namespace == 1:
		status, result := s.connect(c, data)
		s.respond(c, status, result)
	case c.Namespace == 0 && s.must(register == spec.RegCC, "only CC is set"):
		s.configuration = c.Dword12
		if s.configuration>>14&3 == 1 && !s.discovery {
			s.shutdowns.Add(1)
		}
		s.respond(c, 0, 0)
	case register == spec.RegCAP && s.must(c.Dword10 == 1, "CAP has eight bytes"):
		s.respond(c, 0, 1<<37|uint64(s.entries-1))
	case s.must(register == spec.RegCSTS, "a known property"):
		s.respond(c, 0, uint64(s.configuration&1|s.configuration>>14&1<<3))
	}
}

func (s *session) connect(c *spec.Command, data []byte) (block.Status, uint64) {
	const invalid, inData = 0x182, 1 << 16
	subsystem, host := strings.TrimRight(string(data[256:512]), "\x00"), strings.TrimRight(string(data[512:768]), "\x00")
	queue, id, size := int(c.Dword10>>16), le.Uint16(data[16:]), int(uint16(c.Dword11))
	s.discovery = subsystem == "nqn.2014-08.org.nvmexpress.discovery"
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts = append(s.hosts, host)
	switch {
	case !s.discovery && !slices.Contains(s.subsystems, [2]string{subsystem, s.port()}):
		return invalid, inData | 256
	case s.onlyHost != "" && host != s.onlyHost:
		return 0x184, 0
	case queue == 0:
		s.must(id == 0xffff && size == 31, "a new controller with an admin queue of 32")
		s.lastID++
		s.admin, s.controller = true, s.lastID
		s.associations.Add(1)
		return 0, uint64(s.controller)
	case queue > s.queues:
		s.probes.Add(1)
	}
	known := false // as in Linux, a controller lasts as long as any of its queues
	for other := range s.sessions {
		known = known || other.controller == id
	}
	if !known {
		return invalid, inData | 16
	}
	if queue > s.queues {
		return invalid, 42
	}
	s.must(size > 0 && size < s.entries, "SQSIZE within MQES")
	s.controller = id
	return 0, uint64(id)
}

func (s *session) administer(c *spec.Command, length int) {
	s.must(s.configuration&1 != 0, "the controller is enabled first")
	b := make([]byte, length)
	switch what := uint8(c.Dword10); {
	case c.Opcode == spec.OpKeepAlive:
		s.keepAlives.Add(1)
		s.respond(c, 0, 0)
		return
	case c.Opcode == spec.OpSetFeatures:
		s.respond(c, 0, uint64(s.queues-1)*0x10001)
		return
	case c.Opcode == spec.OpIdentify:
		s.identify(what, c.Namespace, b)
	case what == spec.LogHealth:
		le.PutUint16(b[1:], 273+41)
	case s.must(what == spec.LogDiscovery && s.discovery, "a known log"):
		log := make([]byte, 1024*(1+len(s.subsystems)))
		le.PutUint64(log[8:], uint64(len(s.subsystems)))
		for i, subsystem := range s.subsystems {
			record := log[1024*(1+i):]
			record[0], record[2] = 3, 2
			copy(record[32:], subsystem[1]+"   ")
			copy(record[256:], subsystem[0])
		}
		copy(b, log[c.Dword12:])
	}
	s.respondWith(c, b)
}

func (s *session) identify(what uint8, namespace uint32, b []byte) {
	switch what {
	case spec.CNSController:
		copy(b[4:], "serial")
		copy(b[24:], "test target")
		b[520], b[525] = 1<<2|1<<3, 1
		b[130] = 3 // CRDT2
		if !s.noTransferLimit {
			b[77] = 5
		}
		le.PutUint32(b[1792:], uint32(4+s.inCapsule/16))
	case spec.CNSActiveNamespaces:
		b[0], b[4] = 1, 3
	case spec.CNSNamespace:
		le.PutUint64(b, diskSize>>s.blockShift/uint64(1+namespace/3))
		b[130] = s.blockShift
	default:
		b[0], b[1] = 3, 16
		s.locked(func() { copy(b[4:], s.uuid[:]) })
		b[4] ^= byte(namespace)
	}
}

func (s *session) perform(c *spec.Command, data []byte) {
	if hook := s.intercept.Load(); hook == nil || !(*hook)(s, c, data) {
		s.execute(c, data)
	}
}

func (s *session) execute(c *spec.Command, data []byte) {
	switch {
	case !s.apply(c, data):
	case c.Opcode == spec.OpRead:
		s.respondWith(c, s.scratch)
	default:
		s.respond(c, 0, 0)
	}
}

// apply does c, unless the session is from before a restart.
func (s *session) apply(c *spec.Command, data []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.sessions[s] {
		return false
	}
	start, blocks := int(c.Dword10)<<s.blockShift, int(uint16(c.Dword12))+1
	if c.Opcode == spec.OpDatasetManagement {
		start, blocks = int(le.Uint64(data[8:]))<<s.blockShift, int(le.Uint32(data[4:]))
	}
	end := start + blocks<<s.blockShift
	switch c.Opcode {
	case spec.OpRead:
		s.scratch = append(s.scratch[:0], s.cache[start:end]...)
		return true
	case spec.OpFlush:
		s.flushes.Add(1)
		for _, d := range s.dirty {
			copy(s.medium[d[0]:d[1]], s.cache[d[0]:])
		}
		s.dirty = s.dirty[:0]
		return true
	case spec.OpWrite:
		s.must(len(data) == end-start && (len(data) <= 128<<10 || s.noTransferLimit), "the data is the blocks, within MDTS")
		copy(s.cache[start:end], data)
	default:
		clear(s.cache[start:end])
	}
	if c.Dword12&spec.ForceUnitAccess != 0 {
		copy(s.medium[start:end], s.cache[start:])
	} else {
		s.dirty = append(s.dirty, [2]int{start, end})
	}
	return true
}
