package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

func TestBurstsSendWhatSingleSegmentsWould(t *testing.T) {
	for name, f := range families {
		for _, offloaded := range []bool{false, true} {
			data := streamNoise(12_001)
			sender := func() *streamEnd {
				client, _ := streamEnds(t, f)
				client.ip.Link.Info().Checksum = offloaded
				_, err := client.conn.Write(data[:3001])
				require.NoError(t, err)
				_, err = client.conn.WriteBlob(NewBlob(data[3001:]))
				require.NoError(t, err)
				return client
			}
			single, cramped := sender(), sender()
			for c := single.conn; c.snd.Unsent() > 0; {
				require.True(t, c.sendNext(c.snd.NextSpan(c.mss(), false, single.clock.Now()), c.mss()))
			}
			want := single.sent()
			require.Len(t, want, 9)
			assert.Equal(t, want, sender().sent(), name)

			cramped.out.memory = make([]byte, 0, 3*len(want[0].Data))
			var got []nic.Frame
			for range 4 {
				got = append(got, cramped.sent()...)
				requireInvariants(t, cramped.Stack)
			}
			assert.Equal(t, want, got, name)
		}
	}
}
