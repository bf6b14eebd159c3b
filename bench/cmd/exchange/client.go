//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
)

const (
	// patience is how long the last echo may take.
	patience = 10 * time.Second
	// At most this many bytes are under way over TCP, and as much over UDP as a kernel socket's default buffer holds.
	streamBytes, datagramBytes, datagrams = 64 << 20, 80 << 10, 64
)

// A client has workers, each of which takes its share of the connections in turn, with one message under way.
type client struct {
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	conns   []net.Conn
	workers []*worker
}

type worker struct {
	conns      []net.Conn
	next       int
	sent, echo []byte
}

func (c *client) connect() error {
	count := min(*connections, streamBytes / *size)
	if *network == "udp" {
		count = min(*connections, datagramBytes / *size, datagrams)
	}
	for len(c.workers) < count {
		w := &worker{sent: make([]byte, *size), echo: make([]byte, *size)}
		image.Noise(w.sent)
		c.workers = append(c.workers, w)
	}
	for len(c.conns) < *connections {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		conn, err := c.dial(ctx, *network, *server)
		cancel()
		if err != nil {
			return err
		}
		w := c.workers[len(c.conns)%count]
		c.conns, w.conns = append(c.conns, conn), append(w.conns, conn)
	}
	return nil
}

// close resets the connections, so that the next client finds their ports free.
func (c *client) close() {
	for _, conn := range c.conns {
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = conn.Close()
	}
}

// round goes on for d, and until each worker has had an echo.
func (c *client) round(d time.Duration) (measure.Traffic, error) {
	err := c.connect()
	for _, conn := range c.conns {
		err = errors.Join(err, conn.SetDeadline(time.Now().Add(d+patience)))
	}
	if err != nil {
		return measure.Traffic{}, err
	}
	var (
		running   sync.WaitGroup
		recording sync.Mutex
	)
	recorder, failures, start := measure.NewRecorder(), make([]error, len(c.workers)), time.Now()
	for i, w := range c.workers {
		running.Go(func() {
			for began, first := time.Since(start), true; failures[i] == nil && (first || began < d); first = false {
				failures[i] = w.exchange()
				ended := time.Since(start)
				recording.Lock()
				recorder.Answered(ended - began)
				recording.Unlock()
				began = ended
			}
		})
	}
	running.Wait()
	traffic := recorder.Traffic(time.Since(start))
	traffic.Bytes = traffic.Requests * int64(*size)
	for _, err := range failures {
		if err != nil {
			return traffic, err
		}
	}
	return traffic, nil
}

func (w *worker) exchange() error {
	conn := w.conns[w.next%len(w.conns)]
	w.next++
	w.sent[0]++ // so that an old echo is a wrong one
	if _, err := conn.Write(w.sent); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, w.echo); err != nil {
		return err
	}
	if !bytes.Equal(w.sent, w.echo) {
		return errors.New("an echo differs from its message")
	}
	return nil
}
