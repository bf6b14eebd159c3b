package redo

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/layout"
)

// Package volume tests the replay of whole workloads.

const blockSize, blocks = 1024, 100

func parse(memory []byte) (*Changes, error) {
	return Parse(io.NewSectionReader(bytes.NewReader(memory), 0, int64(len(memory))), blockSize, blocks)
}

func TestOnlyWholeStepsCount(t *testing.T) {
	memory := make([]byte, MinSize)
	l, first, second := New(memory, blockSize), bytes.Repeat([]byte{1}, blockSize), bytes.Repeat([]byte{2}, blockSize)
	requireBlock := func(want []byte) {
		t.Helper()
		c, err := parse(memory)
		require.NoError(t, err)
		require.Equal(t, want, c.Metadata[7])
	}
	for range 3 { // each half is the older one in turn
		l.Metadata(7, first, nil)
		requireBlock(nil)
		l.EndStep()
		l.BeginCommit()
		l.Metadata(7, second, nil)
		requireBlock(first)
		l.EndStep()
		requireBlock(second)
		l.EndCommit()
		requireBlock(second)
		for range 2 {
			l.BeginCommit()
			l.EndCommit()
		}
	}
	l.Metadata(7, first, nil)
	l.EndStep()
	l.Contents(make([]byte, MinSize), 0, false, false)
	l.EndStep()
	require.True(t, l.Overflowed())
	requireBlock(nil)

	l.BeginCommit()
	l.Metadata(7, second, nil)
	l.EndStep()
	requireBlock(nil) // since it builds on the step that did not fit
	l.EndCommit()
	require.False(t, l.Overflowed())
	requireBlock(second)

	l.Metadata(7, first, nil)
	l.UndoStep()
	l.EndStep()
	requireBlock(second)
}

func FuzzParse(f *testing.F) {
	memory, block := make([]byte, headerSize+2*4096), make([]byte, blockSize)
	l := New(memory, blockSize)
	l.Metadata(3, block, nil)
	l.Metadata(3, append([]byte{1}, block[1:]...), block)
	l.Contents(make([]byte, 2*blockSize), 10*blockSize+5, true, true)
	l.FreedMetadata(layout.OneBlock(4))
	f.Add(l.records)
	f.Fuzz(func(t *testing.T, records []byte) {
		memory := append(append(make([]byte, headerSize), records...), records...)
		headerOf(memory).halves[0].Store(uint64(len(records)))
		c, err := parse(memory)
		if err != nil {
			return
		}
		for block, image := range c.Metadata {
			require.Less(t, block, uint64(blocks))
			require.Len(t, image, blockSize)
		}
		for block, writes := range c.Contents {
			require.Less(t, block, uint64(blocks))
			for _, w := range writes {
				require.LessOrEqual(t, w.Offset+len(w.Data), blockSize)
			}
		}
	})
}
