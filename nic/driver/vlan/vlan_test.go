package vlan

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

type oneFrame struct {
	nic.Queue
	data []byte
}

func (q *oneFrame) Receive(batch []nic.Frame) (int, error) {
	batch[0].Data = q.data
	return 1, nil
}

func TestNoNetworkAddsNoLayer(t *testing.T) {
	q := &oneFrame{}
	assert.Same(t, q, new(Network).Join(q))
}

// FuzzReceive has gopacket say whether a frame is the network's.
func FuzzReceive(f *testing.F) {
	for _, rest := range []string{"", "\x81\x00\x00\x05\x08", "\x81\x00\xf0\x05\x08\x00", "\x81\x00\x01\x05\x08\x00ip", "\x88\xa8\x00\x05\x08\x00"} {
		f.Add([]byte("to....from.." + rest))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var (
			ethernet layers.Ethernet
			tag      layers.Dot1Q
			batch    [1]nic.Frame
		)
		ours := ethernet.DecodeFromBytes(frame, gopacket.NilDecodeFeedback) == nil && ethernet.EthernetType == layers.EthernetTypeDot1Q &&
			tag.DecodeFromBytes(ethernet.Payload, gopacket.NilDecodeFeedback) == nil && tag.VLANIdentifier == 5
		network := Network{ID: 5}
		n, err := network.Join(&oneFrame{data: bytes.Clone(frame)}).Receive(batch[:])
		require.NoError(t, err)
		require.Equal(t, ours, n == 1)
		require.EqualValues(t, 1-n, network.Foreign.Load())
		if ours {
			require.Equal(t, slices.Concat(frame[:tagAt], frame[tagAt+TagLen:]), batch[0].Data)
		}
	})
}
