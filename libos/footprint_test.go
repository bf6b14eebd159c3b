package libos_test

import (
	"flag"
	"fmt"
	"io"
	"net"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/libos/internal/testpair"
)

var idleConns = flag.Int("idle-conns", 5000, "how many connections to hold open at each end")

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// It is not parallel, since it weighs the whole process.
func TestIdleNetConnsHoldNoBufferOrGoroutine(t *testing.T) {
	const perPort = 10_000
	p := testpair.New(t, testpair.Ring)
	held, message := make([]net.Conn, 0, 2**idleConns), make([]byte, 13)
	before, goroutines := heapInUse(), runtime.NumGoroutine()
	var ln net.Listener
	for i := range *idleConns {
		address := fmt.Sprintf("%s:%d", p.Host, 1+i/perPort)
		var err error
		if i%perPort == 0 {
			ln, err = p.Server.Listen("tcp", address)
			require.NoError(t, err)
		}
		client, err := p.Client.DialContext(t.Context(), "tcp", address)
		require.NoError(t, err)
		_, err = client.Write(message)
		require.NoError(t, err)
		server, err := ln.Accept()
		require.NoError(t, err)
		_, err = io.ReadFull(server, message)
		require.NoError(t, err)
		held = append(held, client, server)
	}
	// A stack on a device of the caller's has no finisher, so it lacks the records that others keep in shared memory.
	each := (heapInUse()-before)/len(held) + connmem.RecordSize
	t.Logf("%d bytes for each idle net.Conn, its TCP state and record included, among %d", each, len(held))
	assert.Less(t, each, 1024)
	assert.Less(t, runtime.NumGoroutine()-goroutines, 100)
	for _, c := range held {
		require.NoError(t, c.(interface{ SetLinger(int) error }).SetLinger(0))
		require.NoError(t, c.Close())
	}
}
