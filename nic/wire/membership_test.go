package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The longest delays that RFC 3376 section 4.1.1 and RFC 3810 section 5.1.3 can write.
const longestIGMP, longestMLD = 31744 * time.Second / 10, 8387584 * time.Millisecond

func TestLongDelaysAreFloatingPoint(t *testing.T) {
	for code, want := range map[byte]time.Duration{127: 12700 * time.Millisecond, 128: 12800 * time.Millisecond, 255: longestIGMP} {
		q, ok := ParseIGMPQuery([]byte{IGMPQuery, code, 11: 0})
		assert.True(t, ok)
		assert.Equal(t, want, q.MaxDelay)
	}
	for code, want := range map[uint16]time.Duration{32767: 32767 * time.Millisecond, 32768: 32768 * time.Millisecond, 65535: longestMLD} {
		q, ok := ParseMLDQuery([]byte{byte(MLDQuery), 4: byte(code >> 8), byte(code), 27: 0})
		assert.True(t, ok)
		assert.Equal(t, want, q.MaxDelay)
	}
}

func FuzzQuery(f *testing.F) {
	addWithEveryCut(f, []byte{IGMPQuery, 100, 11: 1, 15: 0})
	addWithEveryCut(f, []byte{byte(MLDQuery), 27: 1, 43: 0})
	f.Fuzz(func(t *testing.T, b []byte) {
		if q, ok := ParseIGMPQuery(b); ok {
			require.True(t, q.Group.Is4() && q.MaxDelay >= 0 && q.MaxDelay <= longestIGMP)
			require.True(t, q.Dialect == Records && len(b) >= 12 || q.Dialect != Records && len(b) == 8)
		}
		if q, ok := ParseMLDQuery(b); ok {
			require.True(t, q.Group.Is6() && q.MaxDelay >= 0 && q.MaxDelay <= longestMLD)
			require.True(t, q.Dialect == Records && len(b) >= 28 || q.Dialect == Singles && len(b) == 24)
		}
	})
}
