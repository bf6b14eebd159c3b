package tcpip

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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

func TestIdleConnectionsCostUnder1KiB(t *testing.T) {
	count := scaled(100_000)
	p := newPair(t, nic.Info{MTU: 1500})
	listeners := p.listen(10)
	before := liveHeap()
	for i := range count {
		p.exchange(p.connect(listeners[i%len(listeners)]))
	}
	each := (liveHeap() - before) / (2 * count)
	t.Logf("%d bytes of heap for each idle connection", each)
	assert.Less(t, each, 1024)
	assert.Equal(t, Stats{Conns: count}, gauges(p.server))
	assert.Equal(t, Stats{Conns: count}, gauges(p.client))
}

func TestAMillionConnectionsLeaveNothingBehind(t *testing.T) {
	count := scaled(1_000_000)
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	listener, clients := p.listen(1)[0], make([]*Conn, 100)
	p.exchange(p.connect(listener)) // resolves the addresses
	p.client.AbortAll()
	before := liveHeap()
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
	assert.Less(t, liveHeap()-before, 1<<20)
	runtime.KeepAlive(p)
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
