// Package aaa listens while it is initialised. Its path sorts before those of Duet's packages.
package aaa

import (
	"net"
	"os"
)

var Listener net.Listener

func init() {
	// The finisher is this program again, and must take over before any of its packages runs.
	if os.Args[0] == "duet-finisher" {
		os.Exit(3)
	}
	var err error
	Listener, err = net.Listen("tcp4", os.Getenv("PROBE_ADDR"))
	Check(err)
}

func Check(err error) {
	if err != nil {
		panic(err)
	}
}
