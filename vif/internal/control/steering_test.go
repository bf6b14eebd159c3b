package control

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/driver/rss"
)

var local, remote = netip.MustParseAddrPort("198.18.0.2:40000"), netip.MustParseAddrPort("198.18.0.1:80")

// Keepers, forwarders and programs of different releases read this.
const toldSteering = `{"hash":{"Key":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA==","Indirection":[2,0,7],"IPv4":2,"IPv6":1,"Queues":3},"first_loop":1}`

func TestSteeringKeepsItsForm(t *testing.T) {
	device := rss.Table{Key: make([]byte, 40), Indirection: []uint32{5, 3, 7}, IPv4: rss.AddrsAndPorts, IPv6: rss.Addrs, Queues: 6}
	s := &Steering{Hash: *HashOverLoops(device, 3), FirstLoop: 1}
	text, err := json.Marshal(s)
	require.NoError(t, err)
	assert.JSONEq(t, toldSteering, string(text))
	queue, known := s.QueueOf(local, remote, 3, 3)
	assert.True(t, known)
	assert.Equal(t, 1, queue)

	_, known = s.QueueOf(local, remote, 2, 3)
	assert.False(t, known, "of another forwarder's loops")
	device.Indirection = make([]uint32, maxIndirection+1)
	assert.Nil(t, HashOverLoops(device, 3))
}

func FuzzSteeringStaysWithinTheQueues(f *testing.F) {
	f.Add(toldSteering, int8(3), uint8(6))
	f.Add(`null`, int8(2), uint8(1))
	f.Add(`{"first_loop":-1}`, int8(0), uint8(0))
	f.Fuzz(func(t *testing.T, text string, loops int8, queues uint8) {
		var s *Steering
		_ = json.Unmarshal([]byte(text), &s) // a part will do
		queue, _ := s.QueueOf(local, remote, int(loops), int(queues)+1)
		require.True(t, queue >= 0 && queue <= int(queues), queue)
	})
}
