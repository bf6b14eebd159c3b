// Quic echoes QUIC streams with quic-go, or with --server is a client of that echo.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/duet/duet/test/programs/internal/load"
)

var (
	listen = flag.String("listen", ":443", "the `address` to serve on")
	server = flag.String("server", "", "the `address` to connect to")
	trace  = flag.Bool("trace", false, "log the first use of ECN, of a batch and of segmentation")
)

func main() {
	load.Main(func() error {
		if *server != "" {
			return load.Run(connect)
		}
		return serve()
	})
}

func open(address string) (net.PacketConn, *quic.Config, error) {
	config := &quic.Config{HandshakeIdleTimeout: load.Patience}
	socket, err := net.ListenPacket("udp", address)
	if err == nil && *trace {
		socket, config.Tracer = newTracedSocket(socket.(*net.UDPConn)), traceECN
	}
	return socket, config, err
}

func serve() error {
	tlsConfig, err := load.TLS("echo")
	if err != nil {
		return err
	}
	socket, config, err := open(*listen)
	if err != nil {
		return err
	}
	listener, err := quic.Listen(socket, tlsConfig, config)
	if err != nil {
		return err
	}
	load.Ready(listener.Addr())
	for {
		conn, err := listener.Accept(context.Background())
		if err != nil {
			return err
		}
		go func() {
			if stream, err := conn.AcceptStream(context.Background()); err == nil {
				_, _ = io.Copy(stream, stream) // The client notices a failure.
			}
		}()
	}
}

type client struct {
	socket  net.PacketConn
	conn    *quic.Conn
	stream  *quic.Stream
	payload load.Payload
	answer  []byte
}

func connect() (load.Client, error) {
	tlsConfig, err := load.TLS("echo")
	if err != nil {
		return nil, err
	}
	address, err := net.ResolveUDPAddr("udp", *server)
	if err != nil {
		return nil, err
	}
	socket, config, err := open(":0")
	if err != nil {
		return nil, err
	}
	c := &client{socket: socket, payload: load.NewPayload()}
	c.answer = make([]byte, len(c.payload))
	c.conn, err = quic.Dial(context.Background(), socket, address, tlsConfig, config)
	if err == nil {
		c.stream, err = c.conn.OpenStream()
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return c, nil
}

// Exchange writes before it reads, so the payload must fit a stream's first window of 512 KiB.
func (c *client) Exchange() error {
	if err := c.stream.SetDeadline(time.Now().Add(load.Patience)); err != nil {
		return err
	}
	if _, err := c.stream.Write(c.payload); err != nil {
		return err
	}
	if _, err := io.ReadFull(c.stream, c.answer); err != nil {
		return err
	}
	return c.payload.Check(c.answer)
}

func (c *client) Close() error { return errors.Join(c.conn.CloseWithError(0, ""), c.socket.Close()) }
