//go:build linux

// Ringload is the load generator of the ring rig: a client of the example
// hello, on a Duet stack of its own. Bench starts it.
//
// An end of a ring opens only once, so it stays for as many runs as are asked
// for. Each is a number of nanoseconds on standard input, and is answered with
// a line of JSON.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/shmlink"
)

func main() {
	log.SetFlags(0)
	address := flag.String("server", "", "the server's `address`")
	connections := flag.Int("connections", 64, "how many connections to keep busy")
	flag.Parse()
	if err := run(*address, *connections); !errors.Is(err, io.EOF) {
		log.Fatal("ringload: ", err)
	}
}

func run(address string, connections int) error {
	server, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return err
	}
	stack, err := shmlink.Open(shmlink.Client)
	if err != nil {
		return err
	}
	orders, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var d time.Duration
		if err := orders.Decode(&d); err != nil {
			return err
		}
		traffic, err := drive(stack, server, connections, d)
		if err != nil {
			return err
		}
		if err := results.Encode(traffic); err != nil {
			return err
		}
	}
}
