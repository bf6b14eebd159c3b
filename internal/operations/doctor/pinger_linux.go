package doctor

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

const (
	turnPause = time.Millisecond
	// releaseTurns let the message that gives a DHCP lease back wait for the server's hardware address.
	releaseTurns = 50
	numberLen    = 4
)

// An echo is a request that has been sent. Its payload begins with its place in the pinger's list.
type echo struct {
	payload           []byte
	answered, damaged bool
}

// A pinger runs a TCP/IP stack on a link, and sends echo requests through it. It implements addressing.Driver and
// hostnet.Observer. Any goroutine may call it.
type pinger struct {
	link      nic.Link
	token     uint32
	hostAddrs bool // The stack only borrows its addresses, so it asks for no frame and answers none.
	machine   *addressing.Machine
	began     time.Time
	stop      context.CancelFunc
	running   sync.WaitGroup

	mu       sync.Mutex
	stack    *tcpip.Stack
	state    driver.State // the link's, as the stack and the machine were last told
	echoes   []*echo
	received int   // frames of any kind
	err      error // the link's first
}

// startPinger takes a link that was opened with the token.
func startPinger(link nic.Link, token uint32, config addressing.Config) (*pinger, error) {
	p := &pinger{link: link, token: token, hostAddrs: config.Asked.Host, machine: addressing.New(config), began: time.Now()}
	stack := p.machine.StackConfig()
	if p.hostAddrs {
		stack.Role = tcpip.RoleKernelClient
	}
	p.stack = tcpip.New(stack)
	state, _ := driver.StateOf(link)
	p.stack.Attach(link.Queues()[0], state.Info)
	if err := p.machine.Start(p, p.stack); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	p.running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(turnPause) {
			p.turn()
		}
	})
	return p, nil
}

// close gives back any DHCP lease. The link stays open.
func (p *pinger) close() {
	p.mu.Lock()
	released := p.machine.StopDHCP(true)
	p.mu.Unlock()
	p.stop()
	p.running.Wait()
	// The turns are counted and not timed, so that a busy machine cannot skip them.
	for turns := 0; released && turns < releaseTurns; turns++ {
		p.turn()
		time.Sleep(turnPause)
	}
}

func (p *pinger) turn() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Since(p.began)
	p.stack.Advance(tcpip.Instant(now))
	if state, _ := driver.StateOf(p.link); state != p.state {
		p.state = state
		p.stack.SetLinkState(state)
		p.machine.SetLink(state)
	}
	var batch [64]nic.Frame
	for _, q := range p.link.Queues() {
		n, err := q.Receive(batch[:])
		p.fail(err)
		p.received += n
		for i, frame := range batch[:n] {
			if !p.takeReply(frame.Data) && !p.hostAddrs {
				p.stack.Input(batch[i : i+1])
			}
		}
	}
	p.machine.Step(now)
	p.stack.Output()
	for _, q := range p.link.Queues() {
		_, err := q.Flush()
		p.fail(err)
	}
}

func (p *pinger) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

// takeReply reports whether a frame answers one of the pinger's requests. It does not check the lengths in the
// headers, because a frame that the link has cut short is worth reporting.
func (p *pinger) takeReply(frame wire.Ethernet) bool {
	if len(frame) < nic.HeaderLen {
		return false
	}
	headerLen, kind := wire.IPv4Len, wire.ICMPEchoReply
	if frame.Type() == wire.TypeIPv6 {
		headerLen, kind = wire.IPv6Len, wire.ICMPv6EchoReply
	}
	if len(frame.Payload()) < headerLen+wire.ICMPLen+numberLen {
		return false
	}
	m := wire.ICMP(frame.Payload()[headerLen:])
	number := binary.BigEndian.Uint32(m.Payload())
	if m.Type() != kind || m.Rest() != p.token || uint64(number) >= uint64(len(p.echoes)) {
		return false
	}
	e := p.echoes[number]
	e.answered = bytes.HasPrefix(m.Payload(), e.payload) // A short frame may be padded.
	e.damaged = !e.answered
	return true
}

// payloadLen returns how much of an echo request of size bytes follows its headers.
func payloadLen(to netip.Addr, size int) int {
	headerLen := wire.IPv4Len
	if to.Is6() {
		headerLen = wire.IPv6Len
	}
	return max(size-headerLen-wire.ICMPLen, numberLen)
}

// send sends a packet of size bytes on one of the link's queues.
func (p *pinger) send(to netip.Addr, size, queue int) *echo {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := &echo{payload: make([]byte, payloadLen(to, size))}
	_, _ = rand.NewChaCha8([32]byte{byte(len(p.echoes))}).Read(e.payload) // never fails
	binary.BigEndian.PutUint32(e.payload, uint32(len(p.echoes)))
	p.echoes = append(p.echoes, e)
	p.stack.Attach(p.link.Queues()[queue], nic.Info{})
	_ = p.stack.SendEcho(to, p.token, e.payload) // The caller has asked for the route, and an unsent request goes unanswered.
	p.stack.Attach(p.link.Queues()[0], nic.Info{})
	return e
}

// locked calls look between two turns.
func (p *pinger) locked(look func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	look()
}

// await reports whether done has come to hold within the limit. It calls done between two turns.
func (p *pinger) await(ctx context.Context, limit time.Duration, done func() bool) (held bool) {
	for deadline, failed := time.Now().Add(limit), false; ; time.Sleep(turnPause) {
		if time.Now().After(deadline) {
			p.turn() // If the machine is busy, the answer may be waiting unread.
			failed = true
		}
		p.locked(func() { held, failed = done(), failed || p.err != nil })
		if held || failed || ctx.Err() != nil {
			return held
		}
	}
}

func (p *pinger) ReadStacks(read func(*tcpip.Stack))     { read(p.stack) }
func (p *pinger) ChangeStacks(change func(*tcpip.Stack)) { change(p.stack) }

func (p *pinger) Publish(state *addressing.State) {
	if filterer, ok := p.link.(nic.Filterer); ok && !p.hostAddrs {
		p.fail(filterer.SetFilter(state.Filter))
	}
}

func (p *pinger) SetNetwork(n netconf.Network) { p.locked(func() { p.machine.SetGiven(n) }) }

func (p *pinger) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	p.locked(func() { p.stack.SetNeighbour(addr, mac) })
}
