package engine

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

const patience = 30 * time.Second

var errBroken = errors.New("broken")

// A fragileLink is one opening of a ring of one queue, which outlives it.
type fragileLink struct {
	nic.Queue
	info    nic.Info
	failing string // the method that fails once the link is broken
	broken  chan struct{}
	closed  chan struct{}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (l *fragileLink) Info() nic.Info      { return l.info }
func (l *fragileLink) Queues() []nic.Queue { return []nic.Queue{l} }

func (l *fragileLink) Close() error {
	close(l.closed)
	return nil
}

func (l *fragileLink) Receive(batch []nic.Frame) (int, error) {
	if l.failing == "Receive" && isClosed(l.broken) {
		return 0, errBroken
	}
	return l.Queue.Receive(batch)
}

func (l *fragileLink) Flush() (bool, error) {
	if l.failing == "Flush" && isClosed(l.broken) {
		return false, errBroken
	}
	return l.Queue.Flush()
}

// Wait polls, since closing this link does not end a wait on the ring.
func (l *fragileLink) Wait() error {
	time.Sleep(time.Millisecond)
	switch {
	case isClosed(l.closed):
		return net.ErrClosed
	case l.failing == "Wait" && isClosed(l.broken):
		return errBroken
	}
	return nil
}

func start(t *testing.T, addr string, open func() (nic.Link, error)) *Engine {
	e, err := Start(Config{Name: "test", Open: open, Addressing: fixedAddr(addr)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Shutdown(t.Context()) }) // which has ended by then
	return e
}

func TestFailedLinkIsOpenedAgain(t *testing.T) {
	for _, failing := range []string{"Receive", "Flush", "Wait"} {
		t.Run(failing, func(t *testing.T) {
			t.Parallel()
			left, right := ring.Pair(1500, 1)
			opened, attempts := make(chan *fragileLink, 3), 0
			server := start(t, "198.18.0.2/24", func() (nic.Link, error) {
				if attempts++; attempts == 2 {
					return nil, errBroken
				}
				link := &fragileLink{left.Queues()[0], left.Info(), failing, make(chan struct{}), make(chan struct{})}
				opened <- link
				return link, nil
			})
			client := start(t, "198.18.0.1/24", func() (nic.Link, error) { return right, nil })
			near, far, err := pair(client, server)
			require.NoError(t, err)
			require.NoError(t, near.SetDeadline(time.Now().Add(patience)))
			go func() { _, _ = io.Copy(far, far) }()

			for range 2 {
				link := <-opened
				close(link.broken)
				require.Eventually(t, func() bool { return isClosed(link.closed) }, patience, time.Millisecond)
				_, err = near.Write([]byte("a"))
				require.NoError(t, err)
				_, err = near.Read(make([]byte, 1))
				require.NoError(t, err)
			}
		})
	}
}

// A filteredLink notes whether it has been given a filter.
type filteredLink struct {
	*fragileLink
	filtered atomic.Bool
}

func (l *filteredLink) SetFilter(nic.Filter) error {
	l.filtered.Store(true)
	return nil
}

// A logHook is called with each line of a log.
type logHook func(line []byte)

func (h logHook) Write(line []byte) (int, error) {
	h(line)
	return len(line), nil
}

// On the host's address, the kernel resets the stack's connections until the link has its filter.
func TestLinkIsReportedBackOnlyOnceItHasItsFilter(t *testing.T) {
	t.Parallel()
	left, _ := ring.Pair(1500, 1)
	var last atomic.Pointer[filteredLink]
	filteredWhenReported := make(chan bool, 1)
	logger := slog.New(slog.NewTextHandler(logHook(func(line []byte) {
		if bytes.Contains(line, []byte("the link is back")) {
			filteredWhenReported <- last.Load().filtered.Load()
		}
	}), nil))
	e, err := Start(Config{Name: "test", Logger: logger, Addressing: fixedAddr("198.18.0.2/24"), Open: func() (nic.Link, error) {
		last.Store(&filteredLink{fragileLink: &fragileLink{left.Queues()[0], left.Info(), "Wait", make(chan struct{}), make(chan struct{})}})
		return last.Load(), nil
	}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Shutdown(t.Context()) })
	close(last.Load().broken)
	require.True(t, <-filteredWhenReported)
}

// A vanishingLink fails with its first long frame, and wipes that frame when it is closed.
type vanishingLink struct {
	*fragileLink
	last []byte
}

func (l *vanishingLink) Queues() []nic.Queue { return []nic.Queue{l} }

func (l *vanishingLink) Receive(batch []nic.Frame) (int, error) {
	n, err := l.Queue.Receive(batch[:1])
	if n == 0 || len(batch[0].Data) < 1200 {
		return n, err
	}
	l.last = bytes.Clone(batch[0].Data)
	batch[0].Data = l.last
	return n, errBroken
}

func (l *vanishingLink) Close() error {
	clear(l.last)
	return l.fragileLink.Close()
}

func TestUnreadDataOutlivesItsLinksMemory(t *testing.T) {
	t.Parallel()
	left, right := ring.Pair(1500, 1)
	first := &vanishingLink{fragileLink: &fragileLink{Queue: left.Queues()[0], info: left.Info(), closed: make(chan struct{})}}
	server := start(t, "198.18.0.2/24", func() (nic.Link, error) {
		if isClosed(first.closed) {
			return left, nil
		}
		return first, nil
	})
	near, far, err := pair(start(t, "198.18.0.1/24", func() (nic.Link, error) { return right, nil }), server)
	require.NoError(t, err)
	sent, got := bytes.Repeat([]byte("held"), 300), make([]byte, 1200)
	_, err = near.Write(sent)
	require.NoError(t, err)
	require.Eventually(t, func() bool { return isClosed(first.closed) }, patience, time.Millisecond)
	require.NoError(t, far.SetDeadline(time.Now().Add(patience)))
	_, err = io.ReadFull(far, got)
	require.NoError(t, err)
	require.Equal(t, sent, got)
}

func TestDHCPAsksFromTheLinkThatReplacedAnother(t *testing.T) {
	t.Parallel()
	left, right := ring.Pair(1500, 1)
	server, err := start(t, "198.18.0.1/24", func() (nic.Link, error) { return right, nil }).ListenUDP("udp4", netip.MustParseAddrPort("0.0.0.0:67"))
	require.NoError(t, err)
	require.NoError(t, server.SetDeadline(time.Now().Add(patience)))
	opened, info := make(chan *fragileLink, 2), left.Info()
	e, err := Start(Config{Name: "test", Addressing: addressing.Config{Asked: netconf.Config{DHCP: true}}, Open: func() (nic.Link, error) {
		info.MAC[1]++
		link := &fragileLink{left.Queues()[0], info, "Wait", make(chan struct{}), make(chan struct{})}
		opened <- link
		return link, nil
	}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Shutdown(t.Context()) })
	awaitQuestionFrom := func(link *fragileLink) (identifier []byte) {
		for buffer := make([]byte, 1500); ; {
			n, _, err := server.ReadFrom(buffer)
			require.NoError(t, err)
			m, err := dhcpv4.FromBytes(buffer[:n])
			require.NoError(t, err)
			if bytes.Equal(m.ClientHWAddr, link.info.MAC[:]) {
				return m.Options.Get(dhcpv4.OptionClientIdentifier)
			}
		}
	}
	first := <-opened
	identifier := awaitQuestionFrom(first)
	close(first.broken)
	require.Equal(t, identifier, awaitQuestionFrom(<-opened), "it is still the same client")
}

func TestALinkIsTriedSoonAfterItHasReturned(t *testing.T) {
	var waited time.Duration
	delay := firstReopenDelay
	for range 30 {
		require.LessOrEqual(t, delay, firstReopenDelay+waited/4)
		waited += delay
		delay = nextReopenDelay(delay)
	}
	require.Equal(t, maxReopenDelay, delay)
}
