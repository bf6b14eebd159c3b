package faultdisk

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func fill(t *testing.T, d *Disk, value byte) {
	_, err := d.WriteAt(bytes.Repeat([]byte{value}, int(d.Size())), 0)
	require.NoError(t, err)
}

func TestCrashKeepsWhatWasFlushedAndTearsTheRest(t *testing.T) {
	d := New(3 * pageSize)
	fill(t, d, 1)
	fill(t, d, 2)
	require.NoError(t, d.Sync())
	fill(t, d, 3)
	fill(t, d, 4)
	found, torn := map[byte]bool{}, false
	for seed := range uint64(20) {
		image := d.Crash(seed).Image()
		require.Equal(t, image, d.Crash(seed).Image())
		for at := 0; at < len(image); at += SectorSize {
			require.Equal(t, bytes.Repeat(image[at:at+1], SectorSize), image[at:][:SectorSize])
			found[image[at]] = true
		}
		torn = torn || image[0] != image[SectorSize]
	}
	require.Equal(t, map[byte]bool{2: true, 3: true, 4: true}, found)
	require.True(t, torn)
}

func TestCallsFail(t *testing.T) {
	d, sector := New(pageSize), make([]byte, SectorSize)
	_, err := d.WriteAt(sector, 1)
	require.ErrorContains(t, err, "whole blocks")
	_, err = d.ReadAt(sector, pageSize)
	require.ErrorContains(t, err, "outside")
	d.CutAfter(1)
	fill(t, d, 1)
	require.ErrorIs(t, d.Sync(), ErrPowerCut)
	_, err = d.ReadAt(sector, 0)
	require.ErrorIs(t, err, ErrPowerCut)
	require.Equal(t, Counts{Reads: 2, Writes: 2, Flushes: 1}, d.Counts())
}
