package layout

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzXattrBlock(f *testing.F) {
	seed := make(XattrBlock, 256)
	require.True(f, seed.Reset([]Xattr{{Name: AccessACL, Value: []byte("12345")}, {Name: Capabilities}}))
	f.Add([]byte(seed))
	f.Fuzz(func(t *testing.T, data []byte) {
		block := make(XattrBlock, len(seed))
		copy(block, data)
		list, err := block.AppendTo(nil)
		if err != nil || !block.Reset(list) {
			return
		}
		again, err := block.AppendTo(nil)
		require.NoError(t, err)
		for i := range again {
			require.Equal(t, list[i].Name, again[i].Name)
			require.Equal(t, list[i].Value, again[i].Value)
		}
	})
}
