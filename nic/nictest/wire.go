package nictest

import (
	"bytes"
	"hash/crc32"

	"github.com/duet/duet/nic"
)

// A Wire is the far end of a link. The suite makes one call at a time.
type Wire interface {
	// Inject sends a frame to the link, or loses it if there is no room.
	// Different UDP flows must spread over the link's queues.
	Inject(frame []byte) error
	// Capture returns the next frame that the link sent, or nil if none has
	// come. The caller keeps it. Unless the wire holds the link back, it must
	// have room for everything that the link can stage.
	Capture() ([]byte, error)
}

// LinkWire makes a wire of the link at the other end. The caller still closes it.
func LinkWire(far nic.Link) Wire { return linkWire(far.Queues()) }

type linkWire []nic.Queue

func (w linkWire) Inject(frame []byte) error {
	const portsStart, portsEnd = 34, 38
	q := w[0]
	if len(frame) >= portsEnd {
		q = w[crc32.ChecksumIEEE(frame[portsStart:portsEnd])%uint32(len(w))]
	}
	copy(q.Stage(len(frame), nic.Offload{}), frame)
	_, err := q.Flush()
	return err
}

func (w linkWire) Capture() ([]byte, error) {
	var batch [1]nic.Frame
	for _, q := range w {
		if n, err := q.Receive(batch[:]); n > 0 || err != nil {
			return bytes.Clone(batch[0].Data), err
		}
	}
	return nil, nil
}
