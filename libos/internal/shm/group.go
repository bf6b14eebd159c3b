package shm

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A Group lists the paired streams of one stack. Its zero value is ready, and any goroutine may call it.
type Group struct {
	// OnPaired, if set, is called on a goroutine of its own whenever the group stops being empty.
	OnPaired func()

	tapped    atomic.Bool // there are recorders
	recording sync.Mutex
	recorders []*capture.Recorder

	mu      sync.Mutex
	streams map[*Stream]struct{}
}

func (g *Group) add(s *Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.streams) == 0 {
		g.streams = map[*Stream]struct{}{}
		if g.OnPaired != nil {
			go g.OnPaired()
		}
	}
	g.streams[s] = struct{}{}
}

func (g *Group) remove(s *Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.streams, s)
}

// Sockets describes the streams. Their queues are the bytes in shared memory.
func (g *Group) Sockets() (list []inspect.Socket) {
	g.mu.Lock()
	streams := slices.Collect(maps.Keys(g.streams))
	g.mu.Unlock()
	for _, s := range streams {
		if socket, open := s.describe(); open {
			list = append(list, socket)
		}
	}
	return list
}

func (s *Stream) describe() (_ inspect.Socket, open bool) {
	s.lock()
	defer s.unlock()
	m := s.shared.Load()
	if m == nil {
		return inspect.Socket{}, false
	}
	state := "ESTABLISHED"
	switch peerEnded := m.reader.WriterEnded(); {
	case s.out.shut && peerEnded:
		state = "CLOSED"
	case s.out.shut:
		state = "FIN-WAIT-2"
	case peerEnded:
		state = "CLOSE-WAIT"
	}
	return inspect.Socket{
		Proto: "tcp", State: state, Local: m.local, Remote: m.remote, SharedMemory: true,
		ReceiveQueue: m.reader.Unread(), SendQueue: m.writer.Unread(),
	}, true
}

// Tap gives r what the streams read and write, as TCP segments, until stop is called.
func (g *Group) Tap(r *capture.Recorder) (stop func()) {
	g.changeRecorders(func(all []*capture.Recorder) []*capture.Recorder { return append(all, r) })
	return func() {
		g.changeRecorders(func(all []*capture.Recorder) []*capture.Recorder {
			return slices.DeleteFunc(all, func(other *capture.Recorder) bool { return other == r })
		})
	}
}

func (g *Group) changeRecorders(change func([]*capture.Recorder) []*capture.Recorder) {
	g.recording.Lock()
	defer g.recording.Unlock()
	g.recorders = change(g.recorders)
	g.tapped.Store(len(g.recorders) > 0)
}

func (g *Group) record(m *sharedMemory, p []byte, outgoing bool) {
	if g.tapped.Load() {
		g.recordSegments(m, p, outgoing)
	}
}

// maxSegment keeps a segment within the largest IP packet.
const maxSegment = 60 << 10

// recordSegments makes up the headers. Sequence numbers count the bytes that have been captured.
func (g *Group) recordSegments(m *sharedMemory, p []byte, outgoing bool) {
	from, to, seq, ack, flags := m.remote, m.local, &m.recordedIn, &m.recordedOut, capture.Offloaded
	if outgoing {
		from, to, seq, ack, flags = to, from, ack, seq, flags|capture.Outgoing
	}
	g.recording.Lock()
	defer g.recording.Unlock()
	for payload := range slices.Chunk(p, maxSegment) {
		var room [nic.HeaderLen + wire.IPv6Len + wire.TCPLen]byte
		packet, length := room[nic.HeaderLen:], wire.TCPLen+len(payload)
		etherType, ipLen := wire.TypeIPv6, wire.IPv6Len
		if from.Addr().Is4() {
			etherType, ipLen = wire.TypeIPv4, wire.IPv4Len
			wire.IPv4(packet).Put(from.Addr(), to.Addr(), wire.ProtoTCP, ipLen+length)
		} else {
			wire.IPv6(packet).Put(from.Addr(), to.Addr(), wire.ProtoTCP, ipLen+length)
		}
		wire.Ethernet(room[:]).Put(nic.MAC{}, nic.MAC{}, etherType)
		header := wire.TCPHeader{SrcPort: from.Port(), DstPort: to.Port(), Seq: *seq + 1, Ack: *ack + 1, Flags: wire.ACK | wire.PSH, Window: 0xffff}
		header.Put(packet[ipLen:], wire.PseudoSum(from.Addr(), to.Addr(), wire.ProtoTCP, length))
		*seq += uint32(len(payload))
		for _, r := range g.recorders {
			r.Record(room[:nic.HeaderLen+ipLen+wire.TCPLen], payload, flags)
		}
	}
}
