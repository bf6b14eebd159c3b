package libos_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/engine"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/rss"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/netd"
	"github.com/duet/duet/vif/netd/forwarder"
	"github.com/duet/duet/vif/netd/operator"
)

// A mirror is a synthetic device that hashes with a new key each time it is opened. It answers
// ARP, and sends each packet back with its addresses exchanged, so a stack dials its own listener.
type mirror struct {
	nic.Link
	hash rss.Table

	far     []nic.Queue
	sending sync.Mutex
}

var mirrorMAC = nic.MAC{2, 5: 9}

func openMirror(name links.Name, _ driver.Options) (nic.Link, error) {
	const queues = 5
	near, far := ring.Pair(tp.MTU, queues)
	m := &mirror{Link: near, far: far.Queues(), hash: rss.Table{Key: make([]byte, 40), IPv4: rss.AddrsAndPorts, Queues: queues}}
	_, _ = rand.Read(m.hash.Key)
	for i := range uint32(128) {
		m.hash.Indirection = append(m.hash.Indirection, i%queues)
	}
	for _, q := range m.far {
		go m.reflect(q)
	}
	if name.Device == "secret" {
		return struct{ nic.Link }{m}, nil
	}
	return m, nil
}

func (m *mirror) Hash() rss.Table { return m.hash }
func (m *mirror) Info() nic.Info  { return nic.Info{MAC: nic.MAC{2, 5: 1}, MTU: tp.MTU} }

func (m *mirror) reflect(q nic.Queue) {
	batch := make([]nic.Frame, 1)
	for {
		m.sending.Lock()
		n, err := q.Receive(batch)
		if n > 0 {
			m.answer(slices.Clone(batch[0].Data))
		}
		idle := n == 0 && err == nil && q.Arm()
		m.sending.Unlock()
		if err != nil || idle && q.Wait() != nil {
			return
		}
	}
}

func (m *mirror) answer(frame wire.Ethernet) {
	queue := 0
	if arp, ok := wire.ParseARP(frame.Payload()); ok && frame.Type() == wire.TypeARP && arp.Target != arp.Sender && !arp.Sender.IsUnspecified() {
		reply := wire.ARP{Reply: true, Sender: arp.Target, SenderMAC: mirrorMAC, Target: arp.Sender, TargetMAC: arp.SenderMAC}
		reply.Put(frame.Payload())
	} else if ip, ok := wire.ViewIPv4(frame.Payload()); ok && ip.Protocol() == wire.ProtoTCP {
		from, to, ports := ip.Dst(), ip.Src(), wire.TCP(ip.Payload())
		copy(ip[12:], slices.Concat(from.AsSlice(), to.AsSlice())) // which keeps both checksums
		queue, _ = m.hash.QueueOf(netip.AddrPortFrom(to, ports.DstPort()), netip.AddrPortFrom(from, ports.SrcPort()))
	} else {
		return
	}
	frame.Put(frame.Src(), mirrorMAC, frame.Type())
	copy(m.far[queue].Stage(len(frame), nic.Offload{}), frame)
	_, _ = m.far[queue].Flush()
}

const asForwarder = "forward-on-a-mirror"

// A forwarder starts before TestMain, whose folder it would leave behind when it is killed.
func init() {
	if slices.Contains(os.Args, asForwarder) {
		_ = forwarder.RunOn(openMirror) // the keeper hears of a failure
		syscall.Exit(0)
	}
}

// runNetdOnMirror runs a keeper here, and forwarders of three loops in copies of this program.
func runNetdOnMirror(t *testing.T, device string) (dir string, status func() operator.Status) {
	dir, err := os.MkdirTemp("", "duet-") //nolint:usetesting // t.TempDir is too long for a socket
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ready, ended := make(chan func() operator.Status, 1), make(chan error, 1)
	go func() {
		defer close(ready)
		ended <- netd.Run(ctx, netd.Config{
			Link: "dpdk:" + device, Queues: 3, Network: netconf.Config{Addrs: []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")}},
			Dir: dir, SocketMode: 0o600, PortQuota: netd.DefaultPortQuota, Log: slog.New(slog.DiscardHandler),
			ForwarderArgs: []string{asForwarder}, Ready: func(s func() operator.Status) { ready <- s },
		})
	}()
	t.Cleanup(func() {
		stop()
		assert.NoError(t, <-ended)
		_ = os.RemoveAll(dir)
	})
	status = <-ready
	require.NotNil(t, status)
	return dir, status
}

// handoffCounter returns a function that makes two dials for each loop, and counts the frames that the loops then pass on.
func handoffCounter(t *testing.T, dir string, queues int) func() uint64 {
	st := tp.Open(t, libos.Config{Link: "shared", Dir: dir, Queues: queues})
	assert.Equal(t, libos.Shared, st.Mode())
	e, _ := engine.Of(st)
	p := tp.Pair{Server: st, Client: st, Host: "198.18.0.2"}
	port := 1000 * (1 + queues)
	return func() (passed uint64) {
		for range 2 * queues {
			port++ // so that every dial has all of the block's ports to choose from
			ln, err := st.Listen("tcp", fmt.Sprintf("198.18.0.2:%d", port))
			require.NoError(t, err)
			client, server := p.Dial(t, "tcp", fmt.Sprintf("198.18.0.1:%d", port)), tp.Accept(t, ln)
			before := e.PassedFrames()
			for range steeredExchanges {
				tp.Send(t, client, "ping")
				tp.Expect(t, server, "ping")
				tp.Send(t, server, "pong")
				tp.Expect(t, client, "pong")
			}
			passed += e.PassedFrames() - before
		}
		return passed
	}
}

// steeredExchanges is the least that one dial on the wrong queue passes on. ARP, which all loops must hear, accounts for far fewer.
const steeredExchanges = 50

func TestDialsThroughNetdLandOnTheirOwnQueue(t *testing.T) {
	t.Parallel()
	dir, status := runNetdOnMirror(t, "mirror")
	changeKey := func() {
		pid := status().Netd.ForwarderPID
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		require.Eventually(t, func() bool { return !slices.Contains([]int{0, pid}, status().Netd.ForwarderPID) }, time.Minute, time.Millisecond)
	}
	// Now and then a key leads none of a block's 64 ports to some queue. Luck does not pass for steering: each dial would need it.
	requireSteered := func(count func() uint64) {
		for try := 0; count() >= steeredExchanges; try++ {
			require.Less(t, try, 15, "dials land on other queues")
			changeKey()
		}
	}
	var counts []func() uint64
	for _, queues := range []int{3, 4, 7} { // each with another first loop
		counts = append(counts, handoffCounter(t, dir, queues))
		requireSteered(counts[len(counts)-1])
	}
	changeKey()
	requireSteered(counts[2])

	dir, _ = runNetdOnMirror(t, "secret")
	assert.GreaterOrEqual(t, handoffCounter(t, dir, 8)(), uint64(steeredExchanges), "without the hash")
}
