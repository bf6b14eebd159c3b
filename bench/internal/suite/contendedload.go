//go:build linux

package suite

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/stream"
)

// A contendedLoad adds the clients that a contention needs to another load,
// and reports the progress of the server's other work as Parts[0].
type contendedLoad struct {
	load
	contention contention
}

func (l contendedLoad) programs() []string { return append(l.load.programs(), "wrk") }

func (l contendedLoad) open(r *rig) (driver, error) {
	inner, err := l.load.open(r)
	return &contendedDriver{driver: inner, contention: l.contention, rig: r}, err
}

type contendedDriver struct {
	driver
	contention contention
	rig        *rig
	stalled    []net.Conn
}

func (c *contendedDriver) check(ctx context.Context) error {
	_, err := c.progress(ctx)
	for err == nil && len(c.stalled) < c.contention.stalled {
		err = c.stall(ctx)
	}
	if err != nil {
		return err
	}
	return c.driver.check(ctx)
}

// stall starts an upload that goes on for as long as the server takes bytes.
func (c *contendedDriver) stall(ctx context.Context) error {
	conn, err := dial(ctx, c.rig, port)
	if err != nil {
		return err
	}
	c.stalled = append(c.stalled, conn)
	tcp := conn.(*net.TCPConn)
	_, err = fmt.Fprintf(conn, "POST /stall HTTP/1.1\r\nHost: bench\r\nContent-Length: %d\r\n\r\n", stream.Endless)
	go func() { _ = stream.Send(conn) }() // until close
	// The client's own buffers would take gigabytes, and outlast it.
	return cmp.Or(err, tcp.SetWriteBuffer(64<<10), tcp.SetLinger(0))
}

func (c *contendedDriver) progress(ctx context.Context) (steps int64, err error) {
	err = converse(ctx, c.rig, port, func(conn net.Conn) error {
		body, err := get(conn, "/progress")
		if err == nil {
			steps, err = strconv.ParseInt(body, 10, 64)
		}
		return err
	})
	return steps, err
}

func (c *contendedDriver) drive(ctx context.Context, d time.Duration) (measure.Sample, error) {
	before, err := c.progress(ctx)
	// A collector that was frozen first makes up for its share of all that time, and nothing else runs.
	for os.IsTimeout(err) && ctx.Err() == nil {
		before, err = c.progress(ctx)
	}
	if err != nil {
		return measure.Sample{}, err
	}
	var (
		asking      sync.WaitGroup
		handlers    measure.Sample
		handlersErr error
	)
	start := time.Now()
	if n := c.contention.handlers; n > 0 {
		clients := wrkDriver{wrkLoad{page: page{"/work", helloPage.body}, connections: n}, c.rig}
		asking.Go(func() { handlers, handlersErr = clients.drive(ctx, d+2*handlersLead) })
		time.Sleep(handlersLead)
	}
	sample, err := c.driver.drive(ctx, d)
	asking.Wait()
	if err := cmp.Or(err, handlersErr); err != nil {
		return sample, err
	}
	after, err := c.progress(ctx)
	sample.Traffic.Failures += handlers.Traffic.Failures
	sample.Parts = []measure.Traffic{{Requests: after - before, Elapsed: time.Since(start)}}
	return sample, err
}

// handlersLead is how long the handlers' clients run before and after the load that is measured.
const handlersLead = 150 * time.Millisecond

func (c *contendedDriver) close() {
	c.driver.close()
	for _, conn := range c.stalled {
		_ = conn.Close()
	}
}
