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
	"syscall"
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
	congestion := flag.String("congestion", "", "the `name` of the congestion control, if not the machine's default")
	flag.Parse()
	traffic, err := run(*kind, *server, *congestion, *duration)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(measure.Sample{Traffic: traffic})
	}
	if err != nil {
		log.Fatal("transfer: ", err)
	}
}

func run(kind, server, congestion string, d time.Duration) (measure.Traffic, error) {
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
	dialer := net.Dialer{Timeout: patience}
	if congestion != "" {
		dialer.Control = func(_, _ string, c syscall.RawConn) (err error) {
			_ = c.Control(func(fd uintptr) { // fails only for a closed socket
				err = syscall.SetsockoptString(int(fd), syscall.IPPROTO_TCP, syscall.TCP_CONGESTION, congestion)
			})
			return err
		}
	}
	c, err := dialer.Dial(network, server)
	if err != nil {
		return measure.Traffic{}, err
	}
	defer c.Close()
	if err := c.SetDeadline(time.Now().Add(d + patience)); err != nil {
		return measure.Traffic{}, err
	}
	return transfer(c, d)
}
