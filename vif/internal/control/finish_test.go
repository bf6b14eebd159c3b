package control

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/unixmsg"
)

// A set may come from a finisher, so it may have any length.
func FuzzPortSet(f *testing.F) {
	f.Add([]byte(nil), uint16(0))
	f.Add([]byte{1, 2}, uint16(65535))
	f.Fuzz(func(t *testing.T, bits []byte, port uint16) {
		set := append(PortSet(nil), bits...)
		hadNext := set.Has(port + 1)
		set.Add(port, 1)
		require.True(t, set.Has(port))
		require.Equal(t, hadNext, set.Has(port+1))
	})
}

func TestEveryPortFitsAMessage(t *testing.T) {
	message, err := json.Marshal(Reply{Finish: &FinishOrder{Adopt: AllPorts(), Reset: AllPorts()}})
	require.NoError(t, err)
	require.Less(t, len(message), unixmsg.MaxMessage)
}
