package vif

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
)

// Config describes a program to netd.
type Config struct {
	// Dir is netd's folder; if empty, the usual ones are tried.
	Dir string
	// NetdUser may run netd, besides root and this process's user.
	NetdUser string
	// Name is what `duet status` calls the program.
	Name string
	// Queues is the least number of ring pairs, up to 16; zero means one. There is also one for each of netd's loops.
	Queues int
	// Takeover lets Bind take a port from another process of the same user.
	Takeover bool
	// Dedicated asks for addresses that are not shared. For each family in netd's pool, the program gets the address in
	// Addrs, or else any free one.
	Dedicated bool
	Addrs     []netip.Addr
	// Inherits asks for the streams that a dead program of the same user left on those addresses; see [Client.Inherited].
	Inherits bool
	// Logger takes the client's warnings. Nil means [slog.Default].
	Logger *slog.Logger
}

// A Client is a program's attachment to netd. It remembers the program's ports and addresses, so that it can claim
// them again from the next keeper.
type Client struct {
	config       Config
	orders       chan order
	networkState networkState
	onLoss       atomic.Pointer[func(Loss)]
	served       atomic.Pointer[[]control.AddrRange]
	current      atomic.Pointer[session] // Messages that need no answer use it without mu.

	mu       sync.Mutex // It is held for the whole of a call to the keeper.
	token    string
	ports    map[control.Port]bool // The value says whether the program listens on the port.
	blocks   map[uint16]struct{}
	vf       string
	presence []*os.File // See control.MarkPresent.

	memory, inherited []int // These are descriptors of connection memory.
	warned            bool  // The warning that nothing will finish the streams has been logged.
}

// NewClient returns a client that has yet to attach.
func NewClient(config Config) *Client {
	return &Client{config: config, orders: make(chan order, 1), ports: map[control.Port]bool{}, blocks: map[uint16]struct{}{}}
}

func (c *Client) log() *slog.Logger { return cmp.Or(c.config.Logger, slog.Default()) }

// Open attaches to netd, and returns the rings as a link. Closing the link detaches, and the keeper then frees the
// ports. Open may be called again once the link is closed.
func (c *Client) Open() (nic.Link, error) {
	link, loss, err := c.open()
	if lost := c.onLoss.Load(); lost != nil && len(loss.TCP)+len(loss.UDP)+len(loss.Blocks) > 0 {
		(*lost)(loss)
	}
	return link, err
}

// A Loss has the ports that a program could not get again from a new keeper, and the first port of each such block.
type Loss struct{ TCP, UDP, Blocks []uint16 }

// OnLoss has Open call lost before it returns, if ports were lost. The client no longer claims those. lost may call the client.
func (c *Client) OnLoss(lost func(Loss)) { c.onLoss.Store(&lost) }

// Close says that the program will not attach again, so that a keeper which starts later does not go on holding its ports.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setPresence(nil)
}

func (c *Client) setPresence(marks []*os.File) {
	for _, old := range c.presence {
		_ = old.Close()
	}
	c.presence = marks
}

func (c *Client) open() (_ nic.Link, loss Loss, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn, err := control.Dial(c.config.Dir, c.config.NetdUser)
	if err != nil {
		return nil, loss, err
	}
	s := newSession(conn, c.orders, &c.networkState)
	link, welcome, err := c.attach(s)
	if err != nil {
		s.close()
		return nil, loss, fmt.Errorf("attach to netd: %w", err)
	}
	c.current.Store(s)
	c.setPresence(control.MarkPresent(c.config.Dir, c.token))
	return link, c.forgetLost(welcome), nil
}

func (c *Client) forgetLost(welcome *control.Welcome) Loss {
	if len(welcome.LostPorts)+len(welcome.LostBlocks) > 0 {
		c.log().Error("duet: other programs took ports while this one was away from netd",
			"ports", welcome.LostPorts, "ephemeral_blocks", welcome.LostBlocks)
	}
	loss := Loss{Blocks: welcome.LostBlocks}
	for _, block := range loss.Blocks {
		delete(c.blocks, block)
	}
	for _, port := range welcome.LostPorts {
		delete(c.ports, port)
		if port.Proto == wire.ProtoUDP {
			loss.UDP = append(loss.UDP, port.Number)
		} else {
			loss.TCP = append(loss.TCP, port.Number)
		}
	}
	return loss
}

func (c *Client) attach(s *session) (nic.Link, *control.Welcome, error) {
	attach := &control.Attach{
		Name: c.config.Name, Queues: max(c.config.Queues, 1), Takeover: c.config.Takeover,
		Dedicated: c.config.Dedicated, Addrs: c.config.Addrs, Inherits: c.config.Inherits && c.token == "",
		Token: c.token, VF: c.vf, Blocks: slices.Collect(maps.Keys(c.blocks)),
	}
	if c.token != "" && attach.Dedicated {
		attach.Addrs = c.Network().IPs()
	}
	for port, listening := range c.ports {
		attach.Claims = append(attach.Claims, control.Claim{Port: port, Listening: listening})
	}
	reply, descriptors, err := s.call(control.Request{Op: control.OpAttach, Attach: attach})
	if err != nil {
		unixmsg.CloseAll(descriptors)
		return nil, nil, err
	}
	link, inherited, err := linkFromWelcome(s, reply, descriptors, attach.Queues)
	if err != nil {
		return nil, nil, err
	}
	welcome := reply.Welcome
	s.finishes, c.inherited = welcome.Finishes, append(c.inherited, inherited...)
	c.networkState.setDNS(welcome.DNS)
	c.served.Store(&welcome.Served)
	c.token = welcome.Token
	c.registerMemory(s)
	return link, welcome, nil
}

func portOf(network string, number uint16) control.Port {
	if network == "udp" {
		return control.Port{Proto: wire.ProtoUDP, Number: number}
	}
	return control.Port{Proto: wire.ProtoTCP, Number: number}
}

func (c *Client) call(op control.Op, port control.Port) (control.Reply, error) {
	reply, descriptors, err := c.current.Load().call(control.Request{Op: op, Port: port})
	unixmsg.CloseAll(descriptors)
	return reply, err
}

// Bind claims a "tcp" or "udp" port. If another program has it, the error matches [syscall.EADDRINUSE].
func (c *Client) Bind(network string, number uint16) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	port := portOf(network, number)
	_, err := c.call(control.OpBind, port)
	if err == nil {
		c.ports[port] = true
	}
	return err
}

// Unlisten, Release and Return cannot fail. If no keeper gets the message, the next one learns of the change from
// Open.

// Unlisten keeps a TCP port for its connections, and lets the same user's other processes bind it.
func (c *Client) Unlisten(number uint16) {
	c.mu.Lock()
	defer c.mu.Unlock()
	port := portOf("tcp", number)
	c.ports[port] = false
	_, _ = c.call(control.OpUnlisten, port)
}

// Release gives a port back.
func (c *Client) Release(network string, number uint16) {
	c.mu.Lock()
	defer c.mu.Unlock()
	port := portOf(network, number)
	delete(c.ports, port)
	_, _ = c.call(control.OpRelease, port)
}

// Lease claims a block of ephemeral ports, for both protocols.
func (c *Client) Lease() (first uint16, count int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply, err := c.call(control.OpLease, control.Port{})
	if err == nil {
		c.blocks[reply.Block] = struct{}{}
	}
	return reply.Block, control.BlockSize, err
}

// Return gives a block back.
func (c *Client) Return(first uint16) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.blocks, first)
	_, _ = c.call(control.OpReturn, control.Port{Number: first})
}
