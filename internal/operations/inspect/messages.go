package inspect

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/duet/duet/internal/operations/capture"
)

// A message is its kind (1 byte), the length of its body (4), and the body.
// A kind never changes its meaning: commands meet programs of other releases.
type kind byte

const (
	askReport  kind = 'r' // The answer is a Report.
	askSockets kind = 's' // The answer is lists of Sockets, and then an end.
	askCapture kind = 'c' // It has capture.Options. The answer is an empty batch, batches of frames, and once the caller stops writing an end with the count of drops.

	part    kind = '+'
	end     kind = '.'
	refusal kind = '!' // Its body is the reason.
)

const (
	headerLen  = 5
	maxRequest = 1 << 10
	maxReport  = 64 << 10
	maxSockets = 1 << 20 // bytes in one list
)

// A messageConn carries messages. Each write has a time limit.
type messageConn struct {
	*net.UnixConn
	writeTimeout time.Duration
	body         []byte
}

func (l *messageConn) send(k kind, body []byte) error {
	_ = l.SetWriteDeadline(time.Now().Add(l.writeTimeout)) // If this fails, so does the write.
	message := net.Buffers{binary.BigEndian.AppendUint32([]byte{byte(k)}, uint32(len(body))), body}
	_, err := message.WriteTo(l.UnixConn)
	return err
}

func sendJSON[T Report | []Socket | capture.Options | uint64](l *messageConn, k kind, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return l.send(k, body)
}

// receive returns a body that is valid until the next call.
func (l *messageConn) receive(limit int) (k kind, _ []byte, err error) {
	k, l.body, err = readMessage(l.UnixConn, l.body, limit)
	return k, l.body, err
}

func readMessage(r io.Reader, space []byte, limit int) (kind, []byte, error) {
	var header [headerLen]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	length := binary.BigEndian.Uint32(header[1:])
	if length > uint32(limit) {
		return 0, nil, fmt.Errorf("a message of %d bytes is over the limit of %d", length, limit)
	}
	body := slices.Grow(space[:0], int(length))[:length]
	_, err := io.ReadFull(r, body)
	return kind(header[0]), body, err
}
