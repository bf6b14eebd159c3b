package cow

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/duet/duet/ext4/internal/layout"
)

const (
	version = 1
	// maxPayload bounds what follows a header.
	maxPayload = 1 << 20
)

// SocketPrefix is how the names start of the sockets on which programs offer snapshots of a device.
// The rest is random, so that nobody can take a program's name before it.
func SocketPrefix(device string) string {
	sum := sha256.Sum256([]byte(device))
	return fmt.Sprintf("@duet/volume/%x/", sum[:16])
}

type kind uint32

const (
	// The client sends these. It opens with kindTake, whose ID is the version.
	kindTake kind = 1 + iota
	kindRead
	kindRelease // the client will not read these blocks any more

	// The server sends these. It opens with kindGreeting or kindFailure.
	kindGreeting
	kindData  // the answer to the kindRead of the same ID
	kindSaved // what blocks held when the snapshot was taken
	kindFailure
)

type header struct {
	Kind   kind
	Length uint32 // of the payload
	ID     uint64
	Blocks layout.Run
}

type message struct {
	header
	payload []byte
}

// A Greeting describes a snapshot.
type Greeting struct {
	Blocks    uint64
	BlockSize int
	// Device is an nvme.Description.
	Device json.RawMessage
}

func (g *Greeting) contains(r layout.Run) bool {
	return r.Start <= g.Blocks && r.Count <= g.Blocks-r.Start
}

func (g *Greeting) bytes(blocks uint64) int64 { return int64(blocks) * int64(g.BlockSize) }

// pieceOf returns as much of the start of r as one message can carry.
func (g *Greeting) pieceOf(r layout.Run) layout.Run {
	return layout.Run{Start: r.Start, Count: min(r.Count, uint64(maxPayload/g.BlockSize))}
}

func send(w io.Writer, m message) error {
	m.Length = uint32(len(m.payload))
	head, _ := binary.Append(nil, binary.LittleEndian, &m.header) // which has a fixed size
	_, err := (&net.Buffers{head, m.payload}).WriteTo(w)
	return err
}

// receive puts the payload in buffer, and refuses one that does not fit.
func receive(r io.Reader, buffer []byte) (m message, err error) {
	if err := binary.Read(r, binary.LittleEndian, &m.header); err != nil {
		return m, err
	}
	if uint64(m.Length) > uint64(len(buffer)) {
		return m, fmt.Errorf("a message has %d bytes, which is too many", m.Length)
	}
	m.payload = buffer[:m.Length]
	_, err = io.ReadFull(r, m.payload)
	return m, err
}

func failure(err error) message { return message{header{Kind: kindFailure}, []byte(err.Error())} }
