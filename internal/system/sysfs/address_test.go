package sysfs

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParsePCIAddress(t *testing.T) {
	for text, want := range map[string]PCIAddress{
		"0000:01:00.0": "0000:01:00.0", "3B:1f.7": "0000:3b:1f.7", "10000:01:00.0": "10000:01:00.0",
		"": "", "01:00": "", "01:20.0": "", "01:00.8": "", "../01:00.0": "", "01:00.0\n": "", "/dev/nvme0": "",
	} {
		got, err := ParsePCIAddress(text)
		assert.Equal(t, want, got)
		assert.Equal(t, want == "", err != nil, text)
	}
}

func FuzzParsePCIAddress(f *testing.F) {
	f.Add("01:00.0")
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := ParsePCIAddress(text); err == nil {
			again, err := ParsePCIAddress(string(address))
			require.NoError(t, err)
			require.Equal(t, address, again)
			require.EqualValues(t, address, filepath.Base(string(address)))
		}
	})
}
