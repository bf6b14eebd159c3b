//go:build linux

// Transfer uploads to, downloads from or sends datagrams to the program
// contended, on kernel sockets, and prints the result as JSON. Bench starts it.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// patience is how long the last answer may take.
const patience = 10 * time.Second

func main() {
	log.SetFlags(0)
	server := flag.String("server", "", "the server's `address`")
	kind := flag.String("kind", "", "upload, download or udp")
	duration := flag.Duration("duration", time.Second, "how long to go on")
	flag.Parse()
	traffic, err := run(*kind, *server, *duration)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(measure.Sample{Traffic: traffic})
	}
	if err != nil {
		log.Fatal("transfer: ", err)
	}
}

func run(kind, server string, d time.Duration) (measure.Traffic, error) {
	network, transfer := "tcp", upload
	switch kind {
	case "upload":
	case "download":
		transfer = download
	case "udp":
		network, transfer = "udp", echo
	default:
		return measure.Traffic{}, fmt.Errorf("--kind %q is unknown; use upload, download or udp", kind)
	}
	c, err := net.DialTimeout(network, server, patience)
	if err != nil {
		return measure.Traffic{}, err
	}
	defer c.Close()
	if err := c.SetDeadline(time.Now().Add(d + patience)); err != nil {
		return measure.Traffic{}, err
	}
	return transfer(c, d)
}
