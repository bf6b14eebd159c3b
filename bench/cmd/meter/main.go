//go:build linux

// Meter keeps connections to the example hello busy, checks every answer, and
// prints a line of JSON for each bucket of time. Timeline starts it.
//
// It runs its own epoll loop: with a goroutine for each connection it would be
// slower than the server, and hide what a change of link does.
package main

import (
	"flag"
	"log"
	"net/netip"
	"os"
	"time"
)

const connections = 64

func main() {
	log.SetFlags(0)
	var server netip.AddrPort
	flag.TextVar(&server, "server", server, "the server's IPv4 `address` and port")
	duration := flag.Duration("duration", time.Second, "how long to send requests")
	flag.Parse()
	if !server.Addr().Is4() {
		log.Fatal("meter: --server is no IPv4 address and port; let timeline start this program")
	}
	c, err := connect(server)
	if err == nil {
		err = c.run(newOutcomeCounts(os.Stdout, time.Now(), *duration))
	}
	if err != nil {
		log.Fatal("meter: ", err)
	}
}
