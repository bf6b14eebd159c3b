package libos_test

import (
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/engine"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/ring"
)

func TestLibosLinksNoHeavyLibrary(t *testing.T) {
	testenv.NeedPrograms(t, "go")
	output, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(output), "duet/internal/operations/inspect\n")
	for _, path := range strings.Fields(string(output)) {
		assert.NotRegexp(t, `cobra|prometheus|gopacket|panjf2000|fasthttp|^net/http$|^testing$|duet/(ext4|nvme)`, path)
	}
}

func TestNoUsableFolderIsNoFailure(t *testing.T) {
	st, err := libos.New(libos.Config{Dir: filepath.Join(os.DevNull, "duet")})
	require.NoError(t, err)
	assert.NoError(t, st.Shutdown(tp.Context(t)))
}

func socketsOf(st *libos.Stack) (all []inspect.Socket) {
	for list := range st.Sockets {
		for _, s := range list {
			if s.TCP != nil {
				s.TCP = new(*s.TCP)
			}
			all = append(all, s)
		}
	}
	return all
}

func TestSocketsShowWhatTheApplicationSees(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Local, tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		_, err := io.WriteString(client, "unread")
		require.NoError(t, err)
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			var found []inspect.Socket
			for _, s := range socketsOf(p.Server) {
				if s.Local.String() == server.LocalAddr().String() && s.Remote.String() == server.RemoteAddr().String() {
					found = append(found, s)
				}
			}
			require.Len(t, found, 1)
			assert.Equal(t, "ESTABLISHED", found[0].State)
			assert.Equal(t, len("unread"), found[0].ReceiveQueue)
			assert.Positive(t, found[0].TCP.CongestionWindow)
		}, tp.Patience, tp.Tick)
	})
}

func TestListingSocketsLetsTheLoopRun(t *testing.T) {
	const count = 600
	p := tp.New(t, tp.Ring)
	ln := p.Listen(t)
	for range count {
		p.Dial(t, "tcp", ln.Addr().String())
	}
	e, _ := engine.Of(p.Server)
	require.Eventually(t, func() bool { return e.Bound()[0].ReceiveQueue == count }, tp.Patience, tp.Tick)
	seen := map[netip.AddrPort]int{}
	for list := range e.Sockets {
		assert.LessOrEqual(t, len(list), 256)
		for _, s := range list {
			seen[s.Remote]++
		}
		p.Dial(t, "tcp", ln.Addr().String()) // needs the loop, and changes the table
	}
	assert.Greater(t, len(seen), count)
	for remote, times := range seen {
		assert.Equal(t, 1, times, remote)
	}
}

func TestStatsCountFramesAndDatagramsWithNoRoom(t *testing.T) {
	const count = 10
	p := tp.New(t, tp.Ring)
	server, err := p.Server.ListenPacket("udp", p.Host+":53")
	require.NoError(t, err)
	require.NoError(t, server.(interface{ SetReadBuffer(int) error }).SetReadBuffer(1))
	client := p.Dial(t, "udp", server.LocalAddr().(*net.UDPAddr).String())
	for range count {
		_, err := client.Write(make([]byte, 100))
		require.NoError(t, err)
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		sent, received := p.Client.Stats(), p.Server.Stats()
		assert.EqualValues(t, count-1, received.Drops["socket_full"])
		assert.Greater(t, sent.SentBytes, uint64(100*count))
		assert.Equal(t, sent.SentFrames, received.ReceivedFrames)
		assert.Equal(t, sent.SentBytes, received.ReceivedBytes)
	}, tp.Patience, tp.Tick)
	assert.Equal(t, []inspect.Socket{{Proto: "udp", State: "UNCONNECTED", Local: netip.MustParseAddrPort(p.Host + ":53"), ReceiveQueue: 100}}, socketsOf(p.Server))
}

type droppingLink struct {
	nic.Link
	drops atomic.Uint64
}

func (l *droppingLink) Drops() map[driver.DropReason]uint64 {
	return map[driver.DropReason]uint64{driver.DropRingFull: l.drops.Load()}
}

func TestADevicesDropsCountOnlyAsTheyGrow(t *testing.T) {
	link := new(droppingLink)
	link.Link, _ = ring.Pair(tp.MTU, 2)
	link.drops.Store(1000)
	st := tp.OpenOn(t, link, tp.ServerHost)
	assert.Zero(t, st.Stats().Drops["device_ring_full"])
	for _, step := range []struct{ reading, want uint64 }{{1003, 3}, {1, 3}, {5, 7}} {
		link.drops.Store(step.reading)
		assert.Equal(t, step.want, st.Stats().Drops["device_ring_full"])
	}
}
