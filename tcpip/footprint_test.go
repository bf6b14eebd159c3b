package tcpip

import (
	"runtime"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	for name, link := range plainAndOffloaded {
		p := newPair(t, link)
		client, server := p.connect(p.listen(1)[0])
		for work, step := range map[string]func(){
			"request and response": func() { p.exchange(client, server) },
			"bulk":                 func() { p.move(client, server, len(p.scratch)) },
		} {
			// One long run, since the average of many is rounded down. It spans every timer.
			allocations := testing.AllocsPerRun(1, func() {
				for range 1000 {
					step()
					p.advance(20 * time.Millisecond)
				}
			})
			assert.Zero(t, allocations, "%s, %s", work, name)
		}
	}
}

// scaled shrinks a long test under the race detector, which has nothing to
// find in a single goroutine, and with -short.
func scaled(size int) int {
	if raceEnabled || testing.Short() {
		return size / 10
	}
	return size
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// A crowd is a pair with many connections, of which a thousand, spread evenly, are active.
type crowd struct {
	*pair
	clients, servers []*Conn
}

const activeConns = 1000

// newCrowd takes 150 µs of virtual time for ten connections, so a million have their keep-alives spread over one period.
func newCrowd(p *pair, count int) *crowd {
	c, listeners := &crowd{pair: p}, p.listen(100)
	var clients, servers [10]*Conn
	for opened := 0; opened < count; opened += len(clients) {
		l := listeners[opened/len(clients)%len(listeners)]
		for i := range clients {
			client, err := p.client.Dial(l.LocalAddr())
			p.check(err)
			clients[i] = client
		}
		p.settle()
		for i := range servers {
			servers[i] = l.Accept()
			if (opened+i)%(count/activeConns) == 0 {
				c.clients, c.servers = append(c.clients, clients[i]), append(c.servers, servers[i])
			}
		}
		c.request(clients[:], servers[:])
	}
	return c
}

// request has each client ask once, as one batch, and takes 100 µs of virtual time.
func (c *crowd) request(clients, servers []*Conn) {
	move := func(from, to []*Conn, size int) {
		for _, conn := range from {
			_, err := conn.Write(c.scratch[:size])
			c.check(err)
		}
		c.settle()
		for _, conn := range to {
			_, err := conn.Read(c.scratch)
			c.check(err)
		}
	}
	move(clients, servers, 40)
	move(servers, clients, 130)
}

func TestIdleConnectionsCostUnder1KiB(t *testing.T) {
	count := millionOr(120_000) // at which the table is about as empty as at a million
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	before := p.footprint()
	newCrowd(p, count)
	each := (p.footprint() - before) / (2 * count)
	t.Logf("%d bytes of heap and shared memory for each idle connection, among %d at each end; a Conn is %d", each, count, unsafe.Sizeof(Conn{}))
	assert.Less(t, each, 832, "package libos needs the rest of 1 KiB")
	assert.Equal(t, Stats{Conns: count}, gauges(p.server))
	assert.Equal(t, Stats{Conns: count}, gauges(p.client))
}

// second has the active connections make a million requests in a second of virtual time.
func (c *crowd) second() {
	const batch = 100
	for range 1000 {
		for i := 0; i < activeConns; i += batch {
			c.request(c.clients[i:i+batch], c.servers[i:i+batch])
		}
	}
}

// cpuTimeOf counts the collector's threads, and not the time that other programs had the cores.
func cpuTimeOf(t testing.TB, work func()) time.Duration {
	read := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := read()
	work()
	return read() - before
}

// BenchmarkRequestAmongMany compares a request's cost, at both ends, among a
// thousand connections and among many. It plays a million requests a
// second, and the idle connections' keep-alives go on meanwhile. The
// runtime collects every two minutes even if nothing allocates: that share is counted too.
func BenchmarkRequestAmongMany(b *testing.B) {
	const seconds, forcedCollection = 5, 120
	var crowds [2]*crowd
	var took, collection [2]time.Duration
	for i, count := range []int{activeConns, millionOr(30_000)} {
		crowds[i] = newCrowd(newPair(b, nic.Info{MTU: 1500, Checksum: true}), count)
		runtime.GC()
		collection[i] = cpuTimeOf(b, runtime.GC)
	}
	for b.Loop() {
		for range seconds { // in turns, so that both meet the same noise
			for i, c := range crowds {
				took[i] += cpuTimeOf(b, c.second) + collection[i]/forcedCollection
			}
		}
	}
	require.Equal(b, millionOr(30_000), crowds[1].server.Stats().Conns)
	requests := float64(b.N) * seconds * 1e6
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(took[0])/requests, "ns/request-among-1000")
	b.ReportMetric(float64(took[1])/requests, "ns/request-among-many")
	b.ReportMetric(float64(took[1])/float64(took[0]), "ratio")
	b.ReportMetric(collection[1].Seconds()*1e3, "cpu-ms/collection")
}

func TestConnectionsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	count := millionOr(50_000)
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	listener, clients := p.listen(1)[0], make([]*Conn, 100)
	p.exchange(p.connect(listener)) // resolves the addresses
	p.client.AbortAll()
	before := p.footprint()
	for range count / len(clients) {
		for i := range clients {
			c, err := p.client.Dial(listener.LocalAddr())
			p.check(err)
			clients[i] = c
		}
		p.settle()
		for range clients {
			server := listener.Accept()
			_, err := server.Write(p.scratch[:40])
			p.check(err)
			server.Close()
		}
		p.settle()
		for i, c := range clients {
			if i%8 != 0 { // the others close with unread data, and so reset
				_, err := c.Read(p.scratch)
				p.check(err)
			}
			c.Close()
		}
		p.settle()
		p.advance(10 * time.Second)
	}
	for range 10 {
		p.advance(10 * time.Second)
	}
	requireEmpty(t, p.client)
	requireEmpty(t, p.server)
	assert.Less(t, p.footprint()-before, 1<<20)
}

func BenchmarkRequestResponse(b *testing.B) {
	benchmarkOnEachLink(b, 0, (*pair).exchange)
}

func BenchmarkBulk(b *testing.B) {
	benchmarkOnEachLink(b, 64<<10, func(p *pair, client, server *Conn) { p.move(client, server, 64<<10) })
}

// benchmarkOnEachLink counts the work of both stacks.
func benchmarkOnEachLink(b *testing.B, bytes int64, step func(p *pair, client, server *Conn)) {
	for _, name := range []string{"plain", "offloaded"} {
		b.Run(name, func(b *testing.B) {
			p := newPair(b, plainAndOffloaded[name])
			client, server := p.connect(p.listen(1)[0])
			b.ReportAllocs()
			b.SetBytes(bytes)
			for b.Loop() {
				step(p, client, server)
			}
		})
	}
}
