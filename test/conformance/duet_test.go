package conformance

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

func TestDuet(t *testing.T) {
	for _, s := range loadScripts(t) {
		for _, f := range s.families {
			t.Run(s.name+"/"+string(f), func(t *testing.T) { require.NoError(t, play(s, f, "duet", newDuet(s, f))) })
		}
	}
}

// duet is package tcpip in memory, on a simulated clock.
type duet struct {
	stack  *tcpip.Stack
	clock  time.Duration
	frames [][]byte

	listener  *tcpip.Listener
	conn      *tcpip.Conn
	udp       *tcpip.UDPSocket
	datagrams [][]byte
	refusal   error
}

func newDuet(s *script, f family) *duet {
	config := tcpip.Config{Addrs: []netip.Prefix{ipv4.subjectPrefix()}, Autoconfigure: s.settings[autoconf]}
	if !config.Autoconfigure {
		config.Routes = []tcpip.Route{{To: netip.PrefixFrom(f.addr("nobody"), 0), Via: f.addr("router")}}
		if f == ipv6 {
			config.Addrs = append(config.Addrs, ipv6.subjectPrefix())
		}
	}
	d := &duet{stack: tcpip.New(config)}
	d.stack.Attach(d, nic.Info{MAC: nic.MAC(subjectMAC), MTU: linkMTU})
	if !config.Autoconfigure {
		d.sleep(time.Minute) // its addresses pass duplicate detection
		d.frames = nil
	}
	return d
}

func (d *duet) Stage(size int, _ nic.Offload) []byte {
	d.frames = append(d.frames, make([]byte, size))
	return d.frames[len(d.frames)-1]
}

func (d *duet) Datagram(_ netip.AddrPort, payload []byte) {
	d.datagrams = append(d.datagrams, slices.Clone(payload))
}

func (d *duet) Refused(err syscall.Errno) { d.refusal = err }

// turn sends what is due, and then moves the clock.
func (d *duet) turn(to time.Duration) {
	d.flush()
	d.clock = to
	d.stack.Advance(tcpip.Instant(to))
	d.flush()
}

func (d *duet) flush() {
	for d.stack.Output() == tcpip.Busy {
	}
}

func (d *duet) runToTimer(limit time.Duration) {
	d.flush()
	d.turn(min(max(time.Duration(d.stack.NextTimer()), d.clock+time.Microsecond), limit))
}

func (d *duet) inject(frame []byte) {
	d.turn(d.clock + 5*time.Microsecond)
	d.stack.Input([]nic.Frame{{Data: frame}})
	d.flush()
}

func (d *duet) next(deadline time.Duration) (frame []byte) {
	for len(d.frames) == 0 {
		if d.clock >= deadline {
			return nil
		}
		d.runToTimer(deadline)
	}
	frame, d.frames = d.frames[0], d.frames[1:]
	return frame
}

func (d *duet) now() time.Duration { return d.clock }

func (d *duet) sleep(period time.Duration) {
	for end := d.clock + period; d.clock < end; {
		d.runToTimer(end)
	}
}

// tolerates has an upper bound too, since this clock is never late.
func (d *duet) tolerates(s step, took time.Duration) bool {
	if s.soon {
		return took < 150*time.Millisecond
	}
	return s.delay == 0 || took >= s.delay && took <= s.delay+s.delay/8+5*time.Millisecond
}

func (d *duet) addresses() (addrs []netip.Addr) {
	for _, prefix := range d.stack.Network().Addrs {
		addrs = append(addrs, prefix.Addr())
	}
	return addrs
}

func (d *duet) listen(local netip.AddrPort) (err error) {
	d.listener, err = d.stack.Listen(local, nil)
	return err
}

func (d *duet) backlog() int { return tcpip.Backlog }

func (d *duet) unlisten() error {
	d.listener.Close()
	return nil
}

func (d *duet) accept() error {
	c := d.listener.Accept()
	if c == nil {
		return syscall.EAGAIN
	}
	d.conn = c
	return nil
}

func (d *duet) dial(remote netip.AddrPort) (err error) {
	d.conn, err = d.stack.Dial(remote)
	return err
}

func asErrno(n int, err error) (int, error) {
	if errors.Is(err, tcpip.ErrWouldBlock) {
		err = syscall.EAGAIN
	}
	return n, err
}

func (d *duet) read(p []byte) (int, error)  { return asErrno(d.conn.Read(p)) }
func (d *duet) write(p []byte) (int, error) { return asErrno(d.conn.Write(p)) }
func (d *duet) shutdown() error             { return d.conn.CloseWrite() }
func (d *duet) state() string               { return d.conn.State().String() }
func (d *duet) pendingError() error         { return d.conn.Err() }

func (d *duet) close() error {
	d.conn.Close()
	return nil
}

func (d *duet) abort() error {
	d.conn.Abort()
	return nil
}

func (d *duet) nagle() error {
	d.conn.SetNoDelay(false)
	return nil
}

func (d *duet) keepAlive(period time.Duration, count int) error {
	d.conn.SetKeepAlive(tcpip.KeepAlive{Enable: count > 0, Idle: period, Interval: period, Count: count})
	return nil
}

func (d *duet) bind(local, remote netip.AddrPort) (err error) {
	d.udp, err = d.stack.BindUDP(local, remote, d)
	return err
}

func (d *duet) send(p []byte, to netip.AddrPort) error { return d.udp.Send(p, to) }

func (d *duet) receive(p []byte) (n int, err error) {
	err, d.refusal = d.refusal, nil
	if err != nil {
		return 0, err
	}
	if len(d.datagrams) == 0 {
		return 0, syscall.EAGAIN
	}
	n, d.datagrams = copy(p, d.datagrams[0]), d.datagrams[1:]
	return n, nil
}

func (d *duet) membership(group netip.Addr, join bool) error {
	if join {
		return d.udp.Join(group)
	}
	return d.udp.Leave(group)
}
