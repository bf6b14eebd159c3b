package engine

import (
	"bytes"
	"net/netip"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/tcpip"
)

const (
	defaultDatagramBytes = 1 << 20
	maxDatagramBytes     = 64 << 20
	// datagramOverhead is charged for each datagram, so that empty ones are bounded too.
	datagramOverhead = 72
	// keptDatagramBytes is the most memory that an empty queue keeps.
	keptDatagramBytes = 128 << 10
)

// A datagramQueue holds received datagrams up to a limit in bytes, and drops the rest.
type datagramQueue struct {
	limit    int
	payloads bytes.Buffer
	headers  fifo.Queue[datagramHeader]
}

type datagramHeader struct {
	from     netip.AddrPort
	envelope tcpip.Envelope
	length   int
}

func (b *datagramQueue) empty() bool { return b.headers.Len() == 0 }

func (b *datagramQueue) put(from netip.AddrPort, envelope tcpip.Envelope, payload []byte) (kept bool) {
	if kept = b.empty() || b.payloads.Len()+datagramOverhead*b.headers.Len()+len(payload) <= b.limit; kept {
		b.payloads.Write(payload)
		b.headers.Push(datagramHeader{from, envelope, len(payload)})
	}
	return kept
}

// take removes the first datagram. What does not fit p is lost, as with a kernel socket.
func (b *datagramQueue) take(p []byte) (int, netip.AddrPort) {
	h, payload := b.first()
	n := copy(p, payload)
	b.discard()
	return n, h.from
}

func (b *datagramQueue) first() (datagramHeader, []byte) {
	h := b.headers.Peek()
	return h, b.payloads.Bytes()[:h.length]
}

func (b *datagramQueue) discard() {
	b.payloads.Next(b.headers.Pop().length)
	if b.empty() && b.payloads.Cap() > keptDatagramBytes {
		b.payloads = bytes.Buffer{}
	}
}
