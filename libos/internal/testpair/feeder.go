package testpair

import (
	"net"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// FedPort is where a [Feeder]'s clients connect.
const FedPort = 80

const (
	fedClients = 64 // for each queue
	fedRequest = "GET / HTTP/1.1\r\nHost: 198.18.0.2\r\n\r\n"
	tcpStart   = nic.HeaderLen + wire.IPv4Len
)

var (
	fedServer, fedClient = netip.MustParseAddr(ServerHost), netip.MustParseAddr(ClientHost)
	serverMAC, clientMAC = nic.MAC{2, 5: 1}, nic.MAC{2, 5: 2}
)

// A Feeder is a link with synthetic clients inside each queue, which ask again
// as soon as they are answered. They run within the loop's own calls, so a loop
// is never short of work and no core goes to a load generator.
type Feeder struct {
	queues  []*fedQueue
	started chan struct{}
	closed  chan struct{}
}

// NewFeeder returns a feeder for a stack at [ServerHost].
func NewFeeder(queues int) *Feeder {
	f := &Feeder{started: make(chan struct{}), closed: make(chan struct{})}
	for index := range queues {
		q := &fedQueue{feeder: f, firstPort: uint16(1024 + index*fedClients)}
		for i := range q.clients {
			q.clients[i].due = true
		}
		f.queues = append(f.queues, q)
	}
	return f
}

// Start lets the clients connect.
func (f *Feeder) Start() { close(f.started) }

// Answers counts the requests that have been answered.
func (f *Feeder) Answers() (n uint64) {
	for _, q := range f.queues {
		n += q.answers.Load()
	}
	return n
}

// Info implements nic.Link.
func (f *Feeder) Info() nic.Info { return nic.Info{MAC: serverMAC, MTU: MTU, Checksum: true} }

// Queues implements nic.Link.
func (f *Feeder) Queues() (queues []nic.Queue) {
	for _, q := range f.queues {
		queues = append(queues, q)
	}
	return queues
}

// Close implements nic.Link.
func (f *Feeder) Close() error {
	close(f.closed)
	return nil
}

type fedQueue struct {
	feeder    *Feeder
	firstPort uint16
	clients   [fedClients]client
	next      int // the client whose turn it is
	arpDue    bool
	arp       [nic.HeaderLen + wire.ARPLen]byte
	staged    []byte
	room      [nic.HeaderLen + MTU]byte
	answered  uint64
	answers   atomic.Uint64 // answered, as of the last Flush
	_         cpu.CacheLinePad
}

type client struct {
	seq, ack uint32
	open     bool
	due      bool
	frame    [tcpStart + wire.TCPLen + len(fedRequest)]byte
}

func (q *fedQueue) Receive(batch []nic.Frame) (n int, _ error) {
	select {
	case <-q.feeder.started:
	default:
		return 0, nil
	}
	if q.arpDue {
		wire.Ethernet(q.arp[:]).Put(serverMAC, clientMAC, wire.TypeARP)
		wire.ARP{Reply: true, SenderMAC: clientMAC, TargetMAC: serverMAC, Sender: fedClient, Target: fedServer}.Put(q.arp[nic.HeaderLen:])
		batch[0], n, q.arpDue = nic.Frame{Data: q.arp[:]}, 1, false
	}
	for tried := 0; tried < fedClients && n < len(batch); tried++ {
		if c := &q.clients[q.next]; c.due {
			batch[n] = nic.Frame{Data: c.speak(q.firstPort + uint16(q.next)), Checksum: nic.ChecksumGood}
			n++
		}
		q.next = (q.next + 1) % fedClients
	}
	return n, nil
}

// speak returns a SYN or a request.
func (c *client) speak(port uint16) []byte {
	h := wire.TCPHeader{SrcPort: port, DstPort: FedPort, Seq: c.seq, Ack: c.ack, Flags: wire.SYN, Window: 0xffff}
	size, numbers := tcpStart+wire.TCPLen, 1
	if c.open {
		numbers = copy(c.frame[size:], fedRequest)
		h.Flags, size = wire.ACK|wire.PSH, size+numbers
	}
	wire.Ethernet(c.frame[:]).Put(serverMAC, clientMAC, wire.TypeIPv4)
	wire.IPv4(c.frame[nic.HeaderLen:]).Put(fedClient, fedServer, wire.ProtoTCP, size-nic.HeaderLen)
	h.Put(c.frame[tcpStart:], 0)
	c.seq, c.due = c.seq+uint32(numbers), false
	return c.frame[:size]
}

// hear gives the frame that was staged last to its client.
func (q *fedQueue) hear() {
	frame := wire.Ethernet(q.staged)
	q.staged = nil
	if frame == nil {
		return
	}
	if frame.Type() != wire.TypeIPv4 {
		q.arpDue = true
		return
	}
	tcp := wire.TCP(frame[tcpStart:])
	switch c := &q.clients[tcp.DstPort()-q.firstPort]; {
	case tcp.Flags().Has(wire.SYN) && !c.open:
		c.ack, c.open, c.due = tcp.Seq()+1, true, true
	case len(tcp.Payload()) > 0 && tcp.Seq() == c.ack:
		c.ack, c.due = c.ack+uint32(len(tcp.Payload())), true
		q.answered++
	}
}

func (q *fedQueue) Stage(size int, _ nic.Offload) []byte {
	q.hear()
	q.staged = q.room[:size]
	return q.staged
}

func (q *fedQueue) Flush() (bool, error) {
	q.hear()
	q.answers.Store(q.answered)
	return false, nil
}

// Arm never lets the loop sleep.
func (q *fedQueue) Arm() bool { return false }

func (q *fedQueue) Wait() error {
	<-q.feeder.closed
	return net.ErrClosed
}
