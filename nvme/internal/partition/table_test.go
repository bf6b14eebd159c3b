package partition_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/nvmetest"
	"github.com/duet/duet/nvme/internal/partition"
)

const (
	diskSize  = 256 << 10
	linuxData = "0FC63DAF-8483-4772-8E79-3D69D8477DE4"
	gptScript = "label: gpt\nfirst-lba: 34\nx2: start=40, size=16, name=naïve\nx7: start=64, size=32\n"
	mbrScript = "label: dos\nstart=8, size=8\nstart=32, size=200, type=5\nstart=40, size=16\nstart=80, size=24, type=82\n"
)

var le = binary.LittleEndian

func bySfdisk(t testing.TB, script string) []byte {
	image := t.TempDir() + "/disk"
	require.NoError(t, os.WriteFile(image, make([]byte, diskSize), 0o600))
	nvmetest.Partition(t, image, script)
	disk, err := os.ReadFile(image)
	require.NoError(t, err)
	return disk
}

func read(disk []byte) ([]partition.Entry, error) {
	return partition.Read(bytes.NewReader(disk), int64(len(disk)), 512)
}

func TestReadsAGPTOrItsBackup(t *testing.T) {
	disk := bySfdisk(t, gptScript)
	check := func() {
		entries, err := read(disk)
		require.NoError(t, err)
		assert.Equal(t, []partition.Entry{
			{Number: 2, Offset: 40 * 512, Size: 16 * 512, Type: linuxData, Name: "naïve"},
			{Number: 7, Offset: 64 * 512, Size: 32 * 512, Type: linuxData},
		}, entries)
	}
	check()

	// This header, whose checksum is right, asks for 512 GiB of entries.
	header := disk[512:][:92]
	le.PutUint32(header[80:], 1<<32-1)
	le.PutUint32(header[16:], 0)
	le.PutUint32(header[16:], crc32.ChecksumIEEE(header))
	check()

	clear(disk[diskSize-512:])
	_, err := read(disk)
	assert.ErrorContains(t, err, "damaged")
}

func TestReadsLogicalPartitions(t *testing.T) {
	disk := bySfdisk(t, mbrScript)
	entries, err := read(disk)
	require.NoError(t, err)
	assert.Equal(t, []partition.Entry{
		{Number: 1, Offset: 8 * 512, Size: 8 * 512, Type: "83"},
		{Number: 5, Offset: 40 * 512, Size: 16 * 512, Type: "83"},
		{Number: 6, Offset: 80 * 512, Size: 24 * 512, Type: "82"},
	}, entries)

	const atLink = 32*512 + 446 + 16 + 8
	le.PutUint32(disk[atLink:], 0)
	_, err = read(disk)
	assert.ErrorContains(t, err, "does not end")
}

func TestFindRefusesWhatIsNotSafe(t *testing.T) {
	for want, entries := range map[string][]partition.Entry{
		"has no partitions":  nil,
		"one of [2]":         {{Number: 2, Offset: 4096, Size: 4096}},
		"overlaps":           {{Number: 1, Offset: 4096, Size: 8192}, {Number: 2, Offset: 8192, Size: 4096}},
		"covers the":         {{Number: 1, Size: 4096}},
		"copy all of it":     {{Number: 1, Offset: 4096, Size: diskSize}},
		"blocks of 4096 byt": {{Number: 1, Offset: 512, Size: 8192}},
	} {
		_, err := partition.Find(entries, 1, diskSize, 4096)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(bySfdisk(f, gptScript)[:34*512])
	f.Add(bySfdisk(f, mbrScript)[:100*512])
	f.Fuzz(func(t *testing.T, start []byte) {
		disk := make([]byte, diskSize)
		copy(disk, start)
		entries, _ := read(disk)
		for _, e := range entries {
			if found, err := partition.Find(entries, e.Number, diskSize, 512); err == nil {
				require.True(t, found.Offset > 0 && found.Size > 0 && found.Offset+found.Size <= diskSize, found)
			}
		}
	})
}
