package dhcp

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/duet/duet/internal/addressing/arpprobe"
	"github.com/duet/duet/nic"
)

// The protocol's ports.
const (
	ServerPort = 67
	ClientPort = 68
)

const (
	// The delay before a repeat doubles (RFC 2131 section 4.1). It starts below that
	// section's example of 4 s, since a link that has just come up often loses a frame.
	firstDelay = time.Second
	maxDelay   = 64 * time.Second
	// maxRequests is how often an offer is asked for, before starting over.
	maxRequests = 4
	// A new address is probed for much less long than the 4 to 7 s of RFC 5227, since the program waits.
	probeInterval = 70 * time.Millisecond
	// declineDelay is that of section 3.1, step 5.
	declineDelay = 10 * time.Second
	// minRenewDelay is that of section 4.4.5.
	minRenewDelay = time.Minute
	// maxMessage is what a reply may fill, so that servers need not put options in other fields.
	maxMessage = 1500
)

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// Config describes a client.
type Config struct {
	MAC nic.MAC
	// Identity tells the client from others with the same MAC, the host among them.
	Identity string
	Seed     [32]byte
	// Check, if set, may refuse an address that is offered.
	Check func(netip.Addr) error
	// Prober, if set, is asked about each new address before it is used (section 4.4.1).
	Prober arpprobe.Prober
}

// A Datagram is to be sent from [ClientPort]. The zero value is none.
type Datagram struct {
	To      netip.AddrPort
	Payload []byte
}

type state uint8

const (
	selecting state = iota
	requesting
	probing
	bound
	renewing // or rebinding, which differs only in where requests go
	released
)

// A Client gets a lease and keeps it. Times are durations since any one moment.
type Client struct {
	config Config
	id     []byte
	source *rand.ChaCha8
	random *rand.Rand

	state        state
	xid          dhcpv4.TransactionID
	offer, lease *Lease
	check        arpprobe.Check // the check of the offered address, while the state is probing
	began, asked time.Duration  // the exchange, and its first request
	next         time.Duration
	sent         int // in this state
	restarts     int // since the last lease
	trouble      error
}

// New returns a client whose first message is due at once.
func New(config Config) *Client {
	// RFC 4361: an identifier of the interface, then a DUID of type 3 (RFC 8415 section 11.4).
	iaid := sha256.Sum256([]byte("duet " + config.Identity))
	id := slices.Concat([]byte{255}, iaid[:4], []byte{0, 3, 0, byte(iana.HWTypeEthernet)}, config.MAC[:])
	source := rand.NewChaCha8(config.Seed)
	return &Client{config: config, id: id, source: source, random: rand.New(source), trouble: ErrNoAnswer}
}

// ErrNoAnswer is a client's trouble for as long as no server has said anything.
var ErrNoAnswer = errors.New("no server answered")

// SetMAC follows a change of device, since offers go to the hardware address that
// the client names. Its identifier stays, and with it the lease (section 4.2).
func (c *Client) SetMAC(mac nic.MAC) { c.config.MAC = mac }

// Reconnect says that the link has come back. The client asks at once: for an address if it has none, since its
// messages may have been lost, and otherwise to renew the lease, since the network may be another (section 3.7).
func (c *Client) Reconnect() {
	switch c.state {
	case selecting, requesting, probing:
		c.state, c.sent, c.next = selecting, 0, 0
	case bound, renewing:
		c.next = 0
	case released:
	}
}

// RepeatRenewal has an unanswered request to renew the lease sent again at once, and not a minute later.
func (c *Client) RepeatRenewal() {
	if c.state == renewing {
		c.next = 0
	}
}

// Lease returns the present lease, or nil.
func (c *Client) Lease() *Lease { return c.lease }

// Trouble returns an error that says why there is no lease.
func (c *Client) Trouble() error { return c.trouble }

// Next returns when Tick is due.
func (c *Client) Next() time.Duration { return c.next }

// Tick does what is due. It may end the lease.
func (c *Client) Tick(now time.Duration) Datagram {
	switch {
	case now < c.next:
		return Datagram{}
	case c.state == probing:
		return c.probe(now)
	case c.lease != nil && now >= c.lease.expires, c.state == requesting && c.sent == maxRequests:
		c.state, c.sent, c.lease, c.trouble = selecting, 0, nil, ErrNoAnswer
	case c.state == bound:
		c.state, c.sent = renewing, 0
	}
	if c.sent == 0 {
		c.asked = now
		if c.state != requesting {
			c.began = now
			_, _ = c.source.Read(c.xid[:]) // never fails
		}
	}
	c.sent++
	if c.state == renewing {
		to, until := c.lease.server, c.lease.rebind
		if now >= until {
			to, until = broadcast, c.lease.expires
		}
		c.next = min(now+max((until-now)/2, minRenewDelay), until)
		return c.message(dhcpv4.MessageTypeRequest, to, now)
	}
	c.next = now + c.backoff(c.sent-1)
	if c.state == requesting {
		return c.message(dhcpv4.MessageTypeRequest, broadcast, now)
	}
	return c.message(dhcpv4.MessageTypeDiscover, broadcast, now)
}

// probe takes the address that was acknowledged, or declines it.
func (c *Client) probe(now time.Duration) (decline Datagram) {
	c.check.Step(now, c.config.Prober)
	switch c.check.Result {
	case arpprobe.Taken:
		decline = c.message(dhcpv4.MessageTypeDecline, broadcast, c.began)
		c.trouble = fmt.Errorf("the server gave %s, which %s has", c.check.Addr, net.HardwareAddr(c.check.Holder[:]))
		c.state, c.sent, c.next = selecting, 0, now+declineDelay
	case arpprobe.Pending:
		c.next = c.check.Next
	case arpprobe.Free:
		c.bind(c.offer, now)
	}
	return decline
}

func (c *Client) bind(lease *Lease, now time.Duration) {
	c.state, c.sent, c.lease, c.restarts = bound, 0, lease, 0
	c.next = max(lease.renew, now+firstDelay)
}

func (c *Client) backoff(doublings int) time.Duration {
	delay := min(firstDelay<<min(doublings, 8), maxDelay)
	spread := min(delay/4, time.Second)
	return delay - spread + time.Duration(c.random.Int64N(int64(2*spread)))
}

// Receive takes a datagram for [ClientPort], which may be meant for another client. Call Tick afterwards.
func (c *Client) Receive(now time.Duration, payload []byte) {
	m, err := dhcpv4.FromBytes(payload)
	if err != nil || c.sent == 0 || !c.isAddressee(m) {
		return
	}
	kind := m.MessageType()
	asking := c.state == renewing || c.state == requesting && addrOf(m.ServerIdentifier()) == c.offer.server
	switch {
	case kind == dhcpv4.MessageTypeOffer && c.state == selecting:
		if offer := c.accept(m); offer != nil {
			c.state, c.sent, c.offer, c.next = requesting, 0, offer, now
		}
	case kind == dhcpv4.MessageTypeAck && asking:
		switch lease := c.accept(m); {
		case lease == nil:
		case c.config.Prober == nil || c.lease != nil && c.lease.Addr.Addr() == lease.Addr.Addr():
			c.bind(lease, now)
		default:
			c.state, c.sent, c.offer, c.lease, c.next = probing, 0, lease, nil, now
			c.check = arpprobe.Check{Addr: lease.Addr.Addr(), Interval: probeInterval}
		}
	case kind == dhcpv4.MessageTypeNak && asking:
		c.trouble = fmt.Errorf("the server refused: %q", m.Message())
		// Not at once, or a server that offers and then refuses would be asked without pause.
		c.state, c.sent, c.lease, c.next = selecting, 0, nil, now+c.backoff(c.restarts)
		c.restarts++
	}
}

func (c *Client) isAddressee(m *dhcpv4.DHCPv4) bool {
	id := m.Options.Get(dhcpv4.OptionClientIdentifier) // RFC 6842
	return m.OpCode == dhcpv4.OpcodeBootReply && m.TransactionID == c.xid &&
		bytes.Equal(m.ClientHWAddr, c.config.MAC[:]) && (id == nil || bytes.Equal(id, c.id))
}

func (c *Client) accept(m *dhcpv4.DHCPv4) *Lease {
	lease, err := readLease(m, c.asked)
	if err == nil && c.config.Check != nil {
		err = c.config.Check(lease.Addr.Addr())
	}
	if err != nil {
		c.trouble = fmt.Errorf("an offer was of no use: %w", err)
		return nil
	}
	return lease
}

// Release gives the lease back, if there is one, and ends the client. The datagram must leave from the leased address.
func (c *Client) Release() (d Datagram) {
	if c.lease != nil {
		_, _ = c.source.Read(c.xid[:]) // never fails
		d = c.message(dhcpv4.MessageTypeRelease, c.lease.server, c.began)
	}
	c.state, c.sent, c.lease, c.next = released, 0, nil, Never
	return d
}

// FutureRelease returns what Release would, for another process to send when this one has ended.
func (c *Client) FutureRelease() Datagram {
	future := *c
	return future.Release()
}

// message follows table 5 of RFC 2131.
func (c *Client) message(kind dhcpv4.MessageType, to netip.Addr, now time.Duration) Datagram {
	m := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootRequest, HWType: iana.HWTypeEthernet, ClientHWAddr: c.config.MAC[:], TransactionID: c.xid,
		NumSeconds: uint16(min((now-c.began)/time.Second, math.MaxUint16)),
		Options:    dhcpv4.OptionsFromList(dhcpv4.OptMessageType(kind), dhcpv4.OptClientIdentifier(c.id)),
	}
	if c.lease != nil {
		m.ClientIPAddr = net.IP(c.lease.Addr.Addr().AsSlice())
	}
	if c.state == requesting || c.state == probing {
		m.UpdateOption(dhcpv4.OptRequestedIPAddress(c.offer.Addr.Addr().AsSlice()))
		m.UpdateOption(dhcpv4.OptServerIdentifier(c.offer.server.AsSlice()))
	}
	if kind == dhcpv4.MessageTypeRelease {
		m.UpdateOption(dhcpv4.OptServerIdentifier(to.AsSlice()))
	} else if kind != dhcpv4.MessageTypeDecline {
		m.UpdateOption(dhcpv4.OptMaxMessageSize(maxMessage))
		// Classless routes must come before routers (RFC 3442).
		m.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionParameterRequestList, []byte{
			dhcpv4.OptionSubnetMask.Code(), dhcpv4.OptionClasslessStaticRoute.Code(), dhcpv4.OptionRouter.Code(),
			dhcpv4.OptionDomainNameServer.Code(), dhcpv4.OptionInterfaceMTU.Code(),
			dhcpv4.OptionRenewTimeValue.Code(), dhcpv4.OptionRebindingTimeValue.Code(),
		}))
	}
	return Datagram{netip.AddrPortFrom(to, ServerPort), m.ToBytes()}
}
