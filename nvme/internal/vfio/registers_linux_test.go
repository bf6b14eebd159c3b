package vfio

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAccessTouchesOneRegister(t *testing.T) {
	d := Device{registers: []uint32{1, 2, 3}}
	d.Write32(4, 0xfedcba98)
	require.Equal(t, []uint32{1, 0xfedcba98, 3}, d.registers)
	require.Equal(t, []uint32{1, 0xfedcba98, 3}, []uint32{d.Read32(0), d.Read32(4), d.Read32(8)})
}
