// Package stream is the two ends of one bulk transfer, whose every byte is checked.
package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
)

// blockSize is that of each write and read, and iperf3's.
const blockSize = 128 << 10

// Endless is a length that no stream reaches, for protocols that want one.
const Endless = math.MaxInt

// block is what a stream repeats.
var block = sync.OnceValue(func() []byte {
	block := make([]byte, blockSize)
	image.Noise(block)
	return block
})

// Serve sends the stream to each client, until it hangs up.
func Serve(ln net.Listener) error {
	for {
		c, err := ln.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer c.Close()
			_ = Send(c)
		}()
	}
}

// Send writes the stream until w fails.
func Send(w io.Writer) error {
	for {
		if _, err := w.Write(block()); err != nil {
			return err
		}
	}
}

// Check reads the stream to its end, and returns the length of its whole blocks.
func Check(r io.Reader) (int64, error) {
	traffic, err := Drain(r, math.MaxInt64)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return traffic.Requests * blockSize, err
}

// Drain reads for d, and at least one block. A block counts as a request.
func Drain(r io.Reader, d time.Duration) (traffic measure.Traffic, err error) {
	want, got := block(), make([]byte, blockSize)
	for start := time.Now(); traffic.Requests == 0 || traffic.Elapsed < d; traffic.Elapsed = time.Since(start) {
		if _, err := io.ReadFull(r, got); err != nil {
			return traffic, err
		}
		traffic.Requests++
		if !bytes.Equal(want, got) {
			return traffic, fmt.Errorf("block %d of the stream is wrong", traffic.Requests)
		}
	}
	traffic.Bytes = traffic.Requests * blockSize
	return traffic, nil
}
