package spec

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
)

func TestCommandLayout(t *testing.T) {
	c := Command{
		Opcode: 1, Flags: 2, ID: 0x0403, Namespace: 5, Pointer: [2]uint64{6, 7},
		Dword10: 10, Dword11: 11, Dword12: 12, Dword13: 13, Dword14: 14, Dword15: 15,
	}
	b := []byte(strings.Repeat("x", CommandSize))
	c.Encode(b)
	require.Equal(t, "01020304"+"05000000"+strings.Repeat("00", 16)+"0600000000000000"+"0700000000000000"+
		"0a000000"+"0b000000"+"0c000000"+"0d000000"+"0e000000"+"0f000000", hex.EncodeToString(b))
	require.Equal(t, c, DecodeCommand((*[CommandSize]byte)(b)))
	if binary.NativeEndian.Uint16(b) == le.Uint16(b) {
		require.Equal(t, b, unsafe.Slice((*byte)(unsafe.Pointer(&c)), unsafe.Sizeof(c)), "its memory is its encoding")
	}
}

func TestCompletionLayout(t *testing.T) {
	c := DecodeCompletion(&[CompletionSize]byte{1, 8: 2, 10: 3, 12: 4, 14: 0x03, 15: 0xf5})
	require.Equal(t, Completion{Result: 1, Head: 2, Queue: 3, ID: 4, Status: 0xf503}, c)
	require.Equal(t, block.StatusUnrecoveredRead, c.Status.Err(), "the phase and the flags are no part of it")
	require.NoError(t, StatusField(1).Err())
}

func FuzzEntries(f *testing.F) {
	f.Add([]byte("a completion queue entry"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var in, out [CommandSize]byte
		copy(in[:], b)
		completion := DecodeCompletion((*[CompletionSize]byte)(in[:]))
		completion.Encode(out[:])
		require.Equal(t, in[:CompletionSize], out[:CompletionSize])
		clear(in[8:24])
		command := DecodeCommand(&in)
		command.Encode(out[:])
		require.Equal(t, in, out)
	})
}

func TestBuild(t *testing.T) {
	n := Namespace{ID: 3, Shift: 9}
	const far = (1<<32 + 5) * 512
	for _, c := range []struct {
		in   block.Command
		want Command
	}{
		{block.Command{Op: block.Read, FUA: true, Offset: far, Data: make([]byte, 512)}, Command{Opcode: 2, Dword10: 5, Dword11: 1}},
		{block.Command{Op: block.Write, FUA: true, Data: make([]byte, 4096)}, Command{Opcode: 1, Dword12: 1<<30 | 7}},
		{block.Command{Op: block.WriteZeroes, Offset: 512, Length: 512 << 16}, Command{Opcode: 8, Dword10: 1, Dword12: 0xffff}},
		{block.Command{Op: block.Discard, Offset: 512, Length: 512}, Command{Opcode: 9, Dword11: 4}},
		{block.Command{Op: block.Flush, FUA: true}, Command{Opcode: 0}},
	} {
		got := Command{Flags: 1, Dword15: 1}
		n.Build(&got, &c.in)
		c.want.Namespace = 3
		assert.Equal(t, c.want, got)
	}
	b := []byte(strings.Repeat("x", RangeSize))
	n.PutRange(b, &block.Command{Offset: far, Length: 1024})
	assert.Equal(t, "00000000"+"02000000"+"0500000001000000", hex.EncodeToString(b))
}

func TestAdminCommands(t *testing.T) {
	assert.Equal(t, Command{Opcode: 2, Dword10: 0x00010070, Dword11: 1, Dword12: 8, Dword13: 1},
		GetLogPage(LogDiscovery, 0, 1<<32+8, 4*(1<<16+2)))
	assert.Equal(t, Command{Opcode: 9, Dword10: 7, Dword11: 0x00030003}, SetQueueCount(4))
	assert.Equal(t, 3, GrantedQueues(0x00020007))
	assert.Equal(t, 1<<16, GrantedQueues(0xffffffff))
}

func TestCapabilities(t *testing.T) {
	const c Capabilities = 0x0040_0022_0f01_07ff
	require.NoError(t, c.Check())
	assert.Equal(t, 2048, c.MaxEntries())
	assert.Equal(t, 16, c.DoorbellStride())
	assert.Equal(t, 7500*time.Millisecond, c.ReadyTimeout())
	assert.ErrorContains(t, (c &^ 0xffff).Check(), "hold no command")
}
