package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
)

// untimedTrips let the windows open.
const untimedTrips = 3

// serve takes one client at a time.
func serve(ln net.Listener, size int) error {
	message := make([]byte, size)
	for {
		c, err := ln.Accept()
		if err != nil {
			return err
		}
		for err == nil { // the client reports whatever goes wrong
			if _, err = io.ReadFull(c, message); err == nil {
				_, err = c.Write(message)
			}
		}
		_ = c.Close()
	}
}

// ping times at least one round trip. It compares every reply, off the clock.
func ping(c io.ReadWriter, size int, d time.Duration) (measure.Traffic, error) {
	message, reply := make([]byte, size), make([]byte, size)
	image.Noise(message)
	recorder := measure.NewRecorder()
	var timed time.Duration
	for trip := 0; trip <= untimedTrips || timed < d; trip++ {
		message[trip%size]++
		start := time.Now()
		_, err := c.Write(message)
		if err == nil {
			_, err = io.ReadFull(c, reply)
		}
		took := time.Since(start)
		switch {
		case err != nil:
			return measure.Traffic{}, err
		case !bytes.Equal(message, reply):
			return measure.Traffic{}, fmt.Errorf("reply %d differs from its message", trip+1)
		case trip >= untimedTrips:
			recorder.Answered(took)
			timed += took
		}
	}
	traffic := recorder.Traffic(timed)
	traffic.Bytes = 2 * int64(size) * traffic.Requests
	return traffic, nil
}
