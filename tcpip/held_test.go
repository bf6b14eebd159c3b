package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// heldStream has a server hold some data, and returns that.
func heldStream(t *testing.T) (server *streamEnd, data []byte) {
	client, server := streamEnds(t, families["IPv4"])
	data = streamNoise(3 * client.conn.mss())
	_, err := client.conn.Write(data)
	require.NoError(t, err)
	server.InputHeld(client.sent())
	return server, data
}

func TestDataThatIsReadInTimeNeverEntersTheQueue(t *testing.T) {
	server, data := heldStream(t)
	ring := *field[[]byte](&server.conn.rcv, "queue.ring")
	assert.Equal(t, data, append(server.read(100), server.read(len(data))...))
	server.ReleaseHeld()
	assert.Equal(t, make([]byte, len(ring)), ring)
	assert.Zero(t, server.Stats().BufferBytes)
}

func TestHeldDataOfAClosedConnectionTakesNoMemory(t *testing.T) {
	server, _ := heldStream(t)
	server.conn.Close()
	server.ReleaseHeld()
	assert.Zero(t, server.Stats().BufferBytes)
	assert.True(t, private(&server.pool, "held").IsZero())
}
