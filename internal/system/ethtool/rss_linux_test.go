package ethtool

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The answer is synthetic, laid out by linux/ethtool.h: no virtual device has RSS.
func TestDecodeRSS(t *testing.T) {
	const function, transform, headerLen = 16, 17, 24
	answer := binary.NativeEndian.AppendUint32(make([]byte, headerLen), 3)
	answer = append(binary.NativeEndian.AppendUint32(answer, 1), "key"...)
	answer[function] = 1
	assert.Equal(t, RSS{Toeplitz: true, Key: []byte("key"), Indirection: []uint32{3, 1}}, decodeRSS(answer, 2))
	answer[transform] = 1
	assert.False(t, decodeRSS(answer, 2).Toeplitz, "symmetric")
	answer[function], answer[transform] = 2, 0
	assert.False(t, decodeRSS(answer, 2).Toeplitz, "XOR")
}
