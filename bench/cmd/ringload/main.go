//go:build linux

// Ringload is the load generator of the ring rig: a client of the program
// server, on a Duet stack of its own. Bench starts it.
//
// An end of a ring opens only once, so it stays for as many runs as are asked
// for. Each is a number of nanoseconds on standard input, and is answered with
// a line of JSON.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/shmlink"
	"github.com/duet/duet/bench/internal/stream"
	"github.com/duet/duet/libos"
)

var (
	address     = flag.String("server", "", "the server's `address`")
	connections = flag.Int("connections", 64, "how many connections to keep busy")
	streaming   = flag.Bool("stream", false, "read one bulk stream in place of making requests")
	onKernel    = flag.Bool("kernel", false, "use the kernel in place of the inherited ring")
	onLocal     = flag.Bool("local", false, "use the local link in place of the inherited ring")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("ringload: ", err)
	}
}

func run() error {
	server, err := net.ResolveTCPAddr("tcp", *address)
	if err != nil {
		return err
	}
	stack, err := openStack()
	if err != nil {
		return err
	}
	load := request
	if *streaming {
		load = drain
	}
	orders, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for orders.More() {
		var d time.Duration
		if err := orders.Decode(&d); err != nil {
			return err
		}
		traffic, err := load(stack, server, d)
		if err != nil {
			return err
		}
		if err := results.Encode(traffic); err != nil {
			return err
		}
	}
	return nil
}

func openStack() (*libos.Stack, error) {
	if *onKernel {
		return libos.New(libos.Config{Link: "kernel"})
	}
	if *onLocal {
		return libos.New(libos.Config{Link: "local", Dir: os.Getenv("DUET_DIR")})
	}
	return shmlink.Open(shmlink.Client)
}

func drain(stack *libos.Stack, server net.Addr, d time.Duration) (measure.Traffic, error) {
	c, err := redial(context.Background(), func(ctx context.Context) (net.Conn, error) {
		return stack.DialContext(ctx, "tcp", server.String())
	})
	if err != nil {
		return measure.Traffic{}, err
	}
	defer c.Close()
	return stream.Drain(c, d)
}

// redial waits for the server to listen.
func redial[C net.Conn](ctx context.Context, dial func(context.Context) (C, error)) (C, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if c, err := dial(ctx); err == nil || ctx.Err() != nil {
			return c, err
		}
		time.Sleep(redialPause)
	}
}
