package load

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
)

var size = flag.Int("size", 64, "the `bytes` in each message")

// A Payload is a client's message. No two clients have the same.
type Payload []byte

// NewPayload returns random bytes, as many as the flags ask for.
func NewPayload() Payload {
	p := make(Payload, *size)
	_, _ = rand.Read(p)
	return p
}

// Check compares an answer with the payload.
func (p Payload) Check(answer []byte) error {
	if !bytes.Equal(p, answer) {
		return fmt.Errorf("sent %d bytes starting %.8x, and got back %d starting %.8x", len(p), []byte(p), len(answer), answer)
	}
	return nil
}
