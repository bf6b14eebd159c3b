//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

const (
	// window is how many datagrams are kept under way, which a kernel socket's default buffer holds.
	window       = 64
	datagramSize = 64
	// lossTimeout is the silence after which all that are under way count as failures.
	lossTimeout = 2 * time.Second
)

// echo sends a datagram for each that comes back. Each holds the time when it was sent.
func echo(c net.Conn, d time.Duration) (measure.Traffic, error) {
	recorder, start := measure.NewRecorder(), time.Now()
	if err := c.SetDeadline(start.Add(d + lossTimeout)); err != nil {
		return measure.Traffic{}, err
	}
	var datagram [datagramSize]byte
	underWay := 0
	for first := true; first || underWay > 0; first = false {
		for ; underWay < window && (first || time.Since(start) < d); underWay++ {
			binary.NativeEndian.PutUint64(datagram[:], uint64(time.Since(start)))
			if _, err := c.Write(datagram[:]); err != nil {
				return measure.Traffic{}, err
			}
		}
		n, err := c.Read(datagram[:])
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded), err == nil && n != datagramSize:
			recorder.Failed()
		case err != nil:
			return measure.Traffic{}, err
		default:
			recorder.Answered(time.Since(start) - time.Duration(binary.NativeEndian.Uint64(datagram[:])))
		}
		underWay--
	}
	return recorder.Traffic(time.Since(start)), nil
}
