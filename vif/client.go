package vif

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
)

// Config describes an application to netd.
type Config struct {
	// Dir is netd's folder; if empty, the usual ones are tried.
	Dir string
	// NetdUser may run netd, besides root and this process's user.
	NetdUser string
	// Name is what `duet status` calls the application.
	Name string
	// Queues is the least number of ring pairs, up to 16; zero means one. There is also one for each of netd's loops.
	Queues int
	// Takeover lets Bind take a port from another process of the same user.
	Takeover bool
	// Dedicated asks for addresses that are not shared: for each family of the pool, the one in Addrs or else any.
	Dedicated bool
	Addrs     []netip.Addr
	// Inherits asks for the streams that a dead program of the same user left on those addresses; see [Client.Inherited].
	Inherits bool
	// Logger takes the client's warnings. Nil means [slog.Default].
	Logger *slog.Logger
}

// A Client is an application's standing with netd, which outlasts any one keeper.
type Client struct {
	config   Config
	orders   chan order
	follower follower
	current  atomic.Pointer[session] // for messages that need no answer

	mu     sync.Mutex // held for the whole of a call
	token  string
	ports  map[control.Port]bool // whether listening
	blocks map[uint16]struct{}
	vf     string

	memory, inherited []int // descriptors of connection memory
	warned            bool  // that nothing will finish the streams
}

// NewClient returns a client that has yet to attach.
func NewClient(config Config) *Client {
	return &Client{config: config, orders: make(chan order, 1), ports: map[control.Port]bool{}, blocks: map[uint16]struct{}{}}
}

func (c *Client) log() *slog.Logger { return cmp.Or(c.config.Logger, slog.Default()) }

// Open attaches. Closing the link detaches, and a keeper that sees that frees
// the ports. Open may be called again once the link is closed.
func (c *Client) Open() (nic.Link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn, err := control.Dial(c.config.Dir, c.config.NetdUser)
	if err != nil {
		return nil, err
	}
	s := newSession(conn, c.orders, &c.follower)
	link, err := c.attach(s)
	if err != nil {
		s.close()
		return nil, fmt.Errorf("attach to netd: %w", err)
	}
	c.current.Store(s)
	return link, nil
}

func (c *Client) attach(s *session) (nic.Link, error) {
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
		return nil, err
	}
	link, inherited, err := welcomedLink(s, reply, descriptors, attach.Queues)
	if err != nil {
		return nil, err
	}
	welcome := reply.Welcome
	s.finishes, c.inherited = welcome.Finishes, append(c.inherited, inherited...)
	c.follower.learnDNS(welcome.DNS)
	c.token = welcome.Token
	if len(welcome.LostPorts)+len(welcome.LostBlocks) > 0 {
		c.log().Error("duet: other programs took ports while this one was away from netd; restart it",
			"ports", welcome.LostPorts, "ephemeral_blocks", welcome.LostBlocks)
	}
	c.entrust(s)
	return link, nil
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

// Bind claims a "tcp" or "udp" port. A taken one is [syscall.EADDRINUSE].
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

// The calls that give something up cannot fail: a keeper that misses one learns of it at the next Open.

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
