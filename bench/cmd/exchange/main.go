//go:build linux

// Exchange echoes messages of one size, over TCP or UDP and through any of Duet's interfaces. With --server it is
// the client, which checks each echo and prints the result as JSON. Bench starts it.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/libos"
)

var (
	api         = flag.String("api", "net", "the interface to use: net, libos, or for a server gnetrun")
	network     = flag.String("network", "tcp", "tcp or udp")
	size        = flag.Int("size", 64, "the `bytes` in a message")
	listen      = flag.String("listen", ":80", "the `address` to echo on")
	server      = flag.String("server", "", "the `address` to send to")
	connections = flag.Int("connections", 1, "how many connections or UDP sockets the client opens")
	duration    = flag.Duration("duration", time.Second, "how long the client goes on")
	control     = flag.String("control", "", "keep the client's connections, and run it for each GET /DURATION on this `address`")
)

// sockets are the calls of package net or of libos.
type sockets struct {
	listen       func(network, address string) (net.Listener, error)
	listenPacket func(network, address string) (net.PacketConn, error)
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("exchange: ", err)
	}
}

func run() error {
	calls := sockets{net.Listen, net.ListenPacket, new(net.Dialer).DialContext}
	switch {
	case *api == "gnetrun" && *server == "":
		return serveByHandler()
	case *api == "libos":
		calls = sockets{libos.Listen, libos.ListenPacket, libos.DialContext}
	case *api != "net":
		return fmt.Errorf("--api %q is unknown; use net, libos, or for a server gnetrun", *api)
	}
	c := &client{dial: calls.dial}
	switch {
	case *server == "":
		return serve(calls)
	case *control != "":
		return serveRounds(calls, c)
	}
	defer c.close()
	traffic, err := c.round(*duration)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(measure.Sample{Traffic: traffic})
}

func serveRounds(calls sockets, c *client) error {
	ln, err := calls.listen("tcp", *control)
	if err != nil {
		return err
	}
	return http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var sample measure.Sample
		d, err := time.ParseDuration(r.URL.Path[1:])
		if err == nil {
			sample.Traffic, err = c.round(d)
		}
		if err != nil {
			log.Print("exchange: ", err)
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(sample) // bench reports a missing answer
	}))
}
