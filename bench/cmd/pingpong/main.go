// Pingpong bounces a message between two programs, as NetPIPE does: each side
// takes all of it before it sends. The client prints its result as JSON. Bench starts both.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/libos"
)

var (
	listen   = flag.String("listen", "", "the `address` to serve on, through DUET_LINK")
	blocking = flag.Bool("blocking", false, "serve on blocking kernel sockets, as a C program would")
	server   = flag.String("server", "", "the `address` to be the client of")
	size     = flag.Int("size", 64, "the `bytes` in a message, the same on both sides")
	duration = flag.Duration("duration", time.Second, "how long the client goes on")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("pingpong: ", err)
	}
}

func run() error {
	switch {
	case *size < 1 || (*listen == "") == (*server == ""):
		return errors.New("give a positive --size, and either --listen or --server")
	case *listen != "" && *blocking:
		ln, err := net.Listen("tcp", *listen)
		if err != nil {
			return err
		}
		return serve(blockingListener{ln}, *size)
	case *listen != "":
		ln, err := libos.Listen("tcp", *listen)
		if err != nil {
			return err
		}
		return serve(ln, *size)
	}
	c, err := dialBlocking(*server)
	if err != nil {
		return err
	}
	defer c.Close()
	traffic, err := ping(c, *size, *duration)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(measure.Sample{Traffic: traffic})
}
