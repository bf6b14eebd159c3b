// Package stream is the two ends of one bulk transfer, whose every byte is checked.
package stream

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
)

// blockSize is that of each write and read, and iperf3's.
const blockSize = 128 << 10

func newBlock() []byte {
	block := make([]byte, blockSize)
	image.Noise(block)
	return block
}

// Serve sends one block to each client again and again, until it hangs up.
func Serve(ln net.Listener) error {
	block := newBlock()
	for {
		c, err := ln.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer c.Close()
			for {
				if _, err := c.Write(block); err != nil {
					return
				}
			}
		}()
	}
}

// Drain reads for d, and at least one block. A block counts as a request.
func Drain(r io.Reader, d time.Duration) (traffic measure.Traffic, err error) {
	want, got := newBlock(), make([]byte, blockSize)
	for start := time.Now(); traffic.Requests == 0 || traffic.Elapsed < d; traffic.Elapsed = time.Since(start) {
		if _, err := io.ReadFull(r, got); err != nil {
			return traffic, err
		}
		if traffic.Requests++; !bytes.Equal(want, got) {
			return traffic, fmt.Errorf("block %d of the stream is wrong", traffic.Requests)
		}
	}
	traffic.Bytes = traffic.Requests * blockSize
	return traffic, nil
}
