package inspect

import (
	"net/netip"
	"strings"
	"time"
	"unicode"
)

// The JSON names here reach users through `duet status` and `duet ss`, and older programs still send them: never change one.

// A Report describes a stack.
type Report struct {
	Name string `json:"name"`
	Link string `json:"link"`
	// Mode is "direct", "shared", "local" or "kernel".
	Mode  string         `json:"mode"`
	Addrs []netip.Prefix `json:"addrs"`
	// Ports has the first MaxPorts that are bound, such as "tcp/80".
	Ports []string `json:"ports"`
	Loops int      `json:"loops"`
	// Uptime is the age of the stack when Stats were taken.
	Uptime time.Duration `json:"uptime_ns"`
	Stats  Stats         `json:"stats"`
}

// MaxPorts bounds [Report.Ports].
const MaxPorts = 64

// Stats has the same fields as libos.Stats, which documents them.
type Stats struct {
	Connections    int               `json:"connections"`
	TimeWait       int               `json:"time_wait"`
	BufferBytes    int               `json:"buffer_bytes"`
	ReceivedFrames uint64            `json:"received_frames"`
	ReceivedBytes  uint64            `json:"received_bytes"`
	SentFrames     uint64            `json:"sent_frames"`
	SentBytes      uint64            `json:"sent_bytes"`
	Retransmits    uint64            `json:"retransmits"`
	Timeouts       uint64            `json:"timeouts"`
	Drops          map[string]uint64 `json:"drops"`
}

// A Socket is a connection, a listener or a UDP socket.
type Socket struct {
	Proto string `json:"proto"`
	// State is a TCP state, LISTEN among them; for UDP, ESTABLISHED or UNCONNECTED.
	State  string         `json:"state"`
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote,omitzero"`
	// ReceiveQueue and SendQueue are in bytes. For a listener they are the number of connections that wait to be
	// accepted, and the most that may wait.
	ReceiveQueue int `json:"recv_queue"`
	SendQueue    int `json:"send_queue"`
	// TCP is set for connections, except those in shared memory.
	TCP *TCPInfo `json:"tcp,omitzero"`
	// SharedMemory marks a connection whose two programs share memory for its bytes. Its queues are the bytes there.
	SharedMemory bool `json:"shared_memory,omitzero"`
}

// TCPInfo describes a connection's sending. Sizes are in bytes.
type TCPInfo struct {
	RTT              int64  `json:"rtt_us"`
	RTTVariance      int64  `json:"rtt_variance_us"`
	MSS              int    `json:"mss"`
	CongestionWindow int    `json:"cwnd"`
	PeerWindow       int    `json:"peer_window"`
	Retransmits      uint64 `json:"retransmits"`
}

// maxText is the same as netd's bound on names.
const maxText = 64

// Printable shortens text, and replaces the characters that could break a line or control a terminal.
func Printable(text string) string { return printable(text, maxText) }

func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

func (r *Report) sanitize() {
	r.Name, r.Link, r.Mode = Printable(r.Name), Printable(r.Link), Printable(r.Mode)
	ports, drops := []string{}, map[string]uint64{}
	for _, port := range r.Ports[:min(len(r.Ports), MaxPorts)] {
		ports = append(ports, Printable(port))
	}
	for reason, count := range r.Stats.Drops {
		drops[Printable(reason)] = count
	}
	r.Addrs, r.Ports, r.Stats.Drops = append([]netip.Prefix{}, r.Addrs...), ports, drops
}

func (s *Socket) sanitize() {
	s.Proto, s.State = Printable(s.Proto), Printable(s.State)
	for _, end := range []*netip.AddrPort{&s.Local, &s.Remote} {
		*end = netip.AddrPortFrom(end.Addr().WithZone(Printable(end.Addr().Zone())), end.Port())
	}
}
