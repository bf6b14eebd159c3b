package buffer

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/duet/duet/tcpip/internal/rapidseed"
)

func TestRingBehavesLikeASlice(t *testing.T) {
	rapidseed.Fix(t)
	rapid.Check(t, func(t *rapid.T) {
		p := newPool()
		var b Ring
		model, origin := []byte{}, 0
		t.Repeat(map[string]func(*rapid.T){
			"place": func(t *rapid.T) {
				offset := rapid.IntRange(0, len(model)).Draw(t, "offset")
				data := streamAt(origin, rapid.IntRange(1, 3000).Draw(t, "size"))
				origin += 101
				b.Place(p, offset, data)
				model = append(model, data[copy(model[offset:], data):]...)
				b.length = len(model)
			},
			"discard": func(t *rapid.T) {
				n := rapid.IntRange(0, len(model)).Draw(t, "n")
				b.discard(p, n)
				model = model[n:]
			},
			"": func(t *rapid.T) {
				got := make([]byte, b.length)
				b.read(got, 0)
				require.Equal(t, model, got)
				require.Equal(t, len(b.ring), p.InUse())
				require.Equal(t, len(model) == 0, b.ring == nil)
			},
		})
	})
}
