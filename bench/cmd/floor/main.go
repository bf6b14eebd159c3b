//go:build linux

// Floor answers as the example hello does, but keeps no TCP state: each answer
// is made from its request alone. No stack on the same link can do less. It
// never sleeps, and never sends anything again. Bench starts it.
package main

import (
	"log"
	"net/netip"
	"os"
	"runtime"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

// The runtime's own goroutines get a turn after this many polls.
const pollsPerYield = 1 << 12

func main() {
	log.SetFlags(0)
	log.Fatal("floor: ", run())
}

func run() error {
	name, err := links.Parse(os.Getenv("DUET_LINK"))
	if err != nil {
		return err
	}
	prefix, err := netip.ParsePrefix(os.Getenv("DUET_ADDR"))
	if err != nil {
		return err
	}
	link, err := name.Open(driver.Options{Addrs: []netip.Addr{prefix.Addr()}})
	if err != nil {
		return err
	}
	r, queues := newResponder(prefix.Addr(), link.Info()), link.Queues()
	var batch [64]nic.Frame
	for polls := 0; ; polls++ {
		for _, queue := range queues {
			n, err := queue.Receive(batch[:])
			if err != nil {
				return err
			}
			for _, frame := range batch[:n] {
				r.answer(queue, frame.Data)
			}
			if _, err := queue.Flush(); err != nil {
				return err
			}
		}
		if polls%pollsPerYield == 0 {
			runtime.Gosched()
		}
	}
}
