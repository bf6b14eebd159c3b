package engine_test

import (
	"io"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
	"github.com/duet/duet/libos/internal/engine"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

func passedFrames(st *libos.Stack) uint64 {
	e, _ := engine.Of(st)
	return e.PassedFrames()
}

func loopOf(c net.Conn) *engine.Loop { return c.(interface{ Loop() *engine.Loop }).Loop() }

// converse opens connections and exchanges messages on each. It returns how many each of the server's loops got.
func converse(t *testing.T, p tp.Pair, conns, exchanges int) map[*engine.Loop]int {
	ln, loops := p.Listen(t), map[*engine.Loop]int{}
	for range conns {
		client, server := p.Dial(t, "tcp", ln.Addr().String()), tp.Accept(t, ln)
		loops[loopOf(server)]++
		for range exchanges {
			tp.Send(t, client, "ping")
			tp.Expect(t, server, "ping")
			tp.Send(t, server, "pong")
			tp.Expect(t, client, "pong")
		}
	}
	return loops
}

// neighbourly bounds the frames that four loops pass for ARP, which all must hear, with room for repeats.
const neighbourly = 500

func TestDialsPickPortsThatLandOnTheirOwnQueue(t *testing.T) {
	t.Parallel()
	const conns, exchanges = 64, 20
	server, client := tp.Hashed(4)
	p := tp.Join(t, server, client)
	assert.Len(t, converse(t, p, conns, exchanges), 4)
	assert.Less(t, passedFrames(p.Client), uint64(neighbourly))
	assert.Less(t, passedFrames(p.Server), uint64(neighbourly))

	server, client = tp.Hashed(4)
	p = tp.Join(t, server, struct{ nic.Link }{client}) // which hides QueueOf
	converse(t, p, conns, exchanges)
	assert.Greater(t, passedFrames(p.Client), uint64(neighbourly))
}

// A lopsided link has every flow land on its first queue.
type lopsided struct{ nic.Link }

func (lopsided) QueueOf(_, _ netip.AddrPort) (int, bool) { return 0, true }

func TestDialsOpenWhereNoPortSuits(t *testing.T) {
	t.Parallel()
	server, client := ring.Pair(tp.MTU, 2)
	assert.Len(t, converse(t, tp.Join(t, server, lopsided{client}), 2, 1), 2)
}

func TestLoopsWithoutAQueueGetTheirShare(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ queues, loops int }{{1, 2}, {1, 4}, {2, 3}} {
		server, client := ring.Pair(tp.MTU, c.queues)
		open := func(link nic.Link, host string) *libos.Stack {
			return tp.Open(t, libos.Config{Device: link, Addr: host + "/24", Queues: c.loops})
		}
		p := tp.Pair{Server: open(server, tp.ServerHost), Client: open(client, tp.ClientHost), Host: tp.ServerHost}
		// A fair hash leaves a loop out less than once in 10^11 runs.
		assert.Len(t, converse(t, p, 150, 1), c.loops)
		assert.Positive(t, passedFrames(p.Server))
		for range c.loops {
			near, far := p.Connect(t)
			data := tp.Noise(1 << 20)
			go func() {
				_, _ = near.Write(data) // the reader notices a failure
				_ = near.Close()
			}()
			tp.ExpectToEOF(t, far, data)
		}
	}
}

var greeting = []byte("Hello, World!")

type greeter struct {
	gnet.BuiltinEventEngine
	ready func()
}

func (g *greeter) OnBoot(gnet.Engine) gnet.Action {
	g.ready()
	return gnet.None
}

func (*greeter) OnTraffic(c gnet.Conn) gnet.Action {
	_, _ = c.Discard(-1)
	_, _ = c.Write(greeting)
	return gnet.None
}

// fedServers each answer on tp.FedPort until their stack shuts down, and call ready once they listen.
var fedServers = map[string]func(t testing.TB, st *libos.Stack, ready func()){
	"gnet": func(_ testing.TB, st *libos.Stack, ready func()) {
		server := gnetrun.Server{Handler: &greeter{ready: ready}, Stack: st, Options: []gnet.Option{gnet.WithMulticore(true)}}
		go func() { _ = server.Run("tcp://" + fedAddr) }() // a failure leaves the clients unanswered
	},
	"net": func(t testing.TB, st *libos.Stack, ready func()) {
		ln, err := st.Listen("tcp", fedAddr)
		require.NoError(t, err)
		ready()
		go func() {
			for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
				go func() {
					for request := make([]byte, 512); ; _, _ = c.Write(greeting) {
						if _, err := c.Read(request); err != nil {
							return
						}
					}
				}()
			}
		}()
	},
}

var fedAddr = net.JoinHostPort(tp.ServerHost, strconv.Itoa(tp.FedPort))

func startFed(t testing.TB, server string, loops int) (*tp.Feeder, *libos.Stack) {
	const warm = 10_000
	feeder := tp.NewFeeder(loops)
	st := tp.OpenOn(t, feeder, tp.ServerHost)
	fedServers[server](t, st, feeder.Start)
	require.Eventually(t, func() bool { return feeder.Answers() > warm }, 3*tp.Patience, tp.Tick)
	return feeder, st
}

func TestLoopsWithAQueueEachPassNoRequest(t *testing.T) {
	for server := range fedServers {
		t.Run(server, func(t *testing.T) {
			_, st := startFed(t, server, 2)
			assert.Less(t, passedFrames(st), uint64(neighbourly))
		})
	}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// sortingRate is work that shares nothing. It shows what a second core is worth, which is less if it is a hyperthread.
func sortingRate(cores int) float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	var workers sync.WaitGroup
	var sorts atomic.Int64
	start := time.Now()
	for range cores {
		workers.Go(func() {
			noise, scratch := tp.Noise(1<<10), make([]byte, 1<<10)
			for ; time.Since(start) < 100*time.Millisecond; sorts.Add(1) {
				slices.Sort(scratch[:copy(scratch, noise)])
			}
		})
	}
	workers.Wait()
	return float64(sorts.Load()) / time.Since(start).Seconds()
}

// BenchmarkTwoCores reports the requests that two loops on two cores answer, against one on one. It needs idle cores.
func BenchmarkTwoCores(b *testing.B) {
	rate := func(b *testing.B, server string, loops int) float64 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(loops))
		feeder, st := startFed(b, server, loops)
		defer func() { _ = st.Shutdown(tp.Expired()) }()
		start, before := time.Now(), feeder.Answers()
		time.Sleep(300 * time.Millisecond)
		return float64(feeder.Answers()-before) / time.Since(start).Seconds()
	}
	for _, server := range []string{"gnet", "net"} {
		b.Run(server, func(b *testing.B) {
			var ones, ratios, ceilings []float64
			for b.Loop() {
				one := rate(b, server, 1)
				ones, ratios = append(ones, one), append(ratios, rate(b, server, 2)/one)
				ceilings = append(ceilings, sortingRate(2)/sortingRate(1))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ones), "requests/s-on-one")
			b.ReportMetric(median(ratios), "x-one-core")
			b.ReportMetric(median(ceilings), "x-for-sorting")
		})
	}
}

// BenchmarkStream is for profiles of one stream with both ends in one process.
func BenchmarkStream(b *testing.B) {
	const chunk = 128 << 10
	pairs := map[string]func(b *testing.B) tp.Pair{
		"offloaded": func(b *testing.B) tp.Pair { return tp.New(b, tp.Ring) },
		"kernel":    func(b *testing.B) tp.Pair { return tp.New(b, tp.Kernel) },
		"plain": func(b *testing.B) tp.Pair {
			server, client := ring.Pair(tp.MTU, 1)
			return tp.Join(b, tp.Plain(server), tp.Plain(client))
		},
	}
	for _, name := range []string{"offloaded", "plain", "kernel"} {
		b.Run(name, func(b *testing.B) {
			client, server := pairs[name](b).Connect(b)
			go func() {
				for data := tp.Noise(chunk); ; {
					if _, err := client.Write(data); err != nil {
						return
					}
				}
			}()
			b.SetBytes(chunk)
			for p := make([]byte, chunk); b.Loop(); {
				if _, err := io.ReadFull(server, p); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
