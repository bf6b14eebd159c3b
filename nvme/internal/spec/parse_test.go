package spec

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
)

// page returns synthetic data that has these bytes at these offsets.
func page(fields map[int]string) []byte {
	b := make([]byte, IdentifySize)
	for at, value := range fields {
		copy(b[at:], value)
	}
	return b
}

var (
	controllerPage = page(map[int]string{
		4: "  S\x1b1  ", 24: "Model\x00junk", 64: "12345678", 77: "\x05", 88: "\xe8\x03",
		514: "\x80", 520: "\x0c", 525: "\x07", 1792: "\x04\x01", 1800: "\x01",
	})
	namespacePage = page(map[int]string{0: "\x00\x01", 25: "\x01", 26: "\x01", 99: "\x01", 104: "id", 128: "\x08\x00\x09", 134: "\x0c"})
)

func TestIdentify(t *testing.T) {
	c, err := ParseController(controllerPage)
	require.NoError(t, err)
	assert.Equal(t, Controller{
		Serial: "S?1", Model: "Model", Firmware: "12345678", MaxTransfer: 128 << 10,
		WriteCache: true, Discard: true, WriteZeroes: true, ShutdownTime: time.Millisecond,
		MaxCommands: 128, InCapsule: 4096, InCapsuleOffset: 16,
	}, c)
	n, err := ParseNamespace(2, namespacePage)
	require.NoError(t, err)
	assert.Equal(t, Namespace{ID: 2, Blocks: 256, Shift: 12, ReadOnly: true, Identity: [24]byte{'i', 'd'}}, n)
	assert.Equal(t, 512<<16, Describe(Controller{}, Namespace{Shift: 9}).MaxTransfer, "the count of blocks has 16 bits")
}

func TestFormatAbove16(t *testing.T) {
	n, err := ParseNamespace(1, page(map[int]string{0: "\x01", 25: "\x20", 26: "\x21", 130 + 4*17: "\x0c"}))
	require.NoError(t, err)
	assert.EqualValues(t, 12, n.Shift)
}

func TestNamespacesRefused(t *testing.T) {
	for words, fields := range map[string]map[int]string{
		"not active":             {130: "\x09"},
		"8 bytes of metadata":    {0: "\x01", 128: "\x08\x00\x09"},
		"protection information": {0: "\x01", 29: "\x01", 128: "\x08\x00\x09"},
		"blocks of 2^8 ":         {0: "\x01", 130: "\x08"},
		"blocks of 2^13":         {0: "\x01", 130: "\x0d"},
		"uses format 1":          {0: "\x01", 26: "\x01", 134: "\x09"},
		"over 8 EiB":             {6: "\x40", 130: "\x09"},
	} {
		_, err := ParseNamespace(1, page(fields))
		assert.ErrorContains(t, err, words)
	}
}

func TestHealth(t *testing.T) {
	h, err := ParseHealth(page(map[int]string{0: "\x04\x43\x01\x5a\x0a\x07", 32: "\x02", 56: "\x01", 128: "\x03", 144: "\x04", 160: "\x05"}))
	require.NoError(t, err)
	assert.Equal(t, block.Health{
		CriticalWarning: 4, Celsius: 50, SparePercent: 90, UsedPercent: 7, BytesRead: 1024000, BytesWritten: math.MaxUint64,
		PowerOnHours: 3, UnsafeShutdowns: 4, MediaErrors: 5,
	}, h)
}

// edited applies edits of an offset and a byte each. Whole pages as input would starve the fuzzer.
func edited(page, edits []byte) []byte {
	page = slices.Clone(page)
	for ; len(edits) >= 3; edits = edits[3:] {
		page[int(le.Uint16(edits))%len(page)] = edits[2]
	}
	return page
}

func TestShortDataIsRefused(t *testing.T) {
	_, err := ParseController(controllerPage[1:])
	assert.ErrorContains(t, err, "4095 bytes")
	_, err = ParseNamespace(1, nil)
	assert.ErrorContains(t, err, "0 bytes")
}

func FuzzIdentify(f *testing.F) {
	f.Add([]byte{77, 0, 0xff, 30, 0, 0x80}, []byte{7, 0, 0x01, 25, 0, 0xff, 134, 0, 9})
	f.Add([]byte{77, 0, 0}, []byte{5, 0, 0xff, 26, 0, 0x01})
	f.Fuzz(func(t *testing.T, controller, namespace []byte) {
		c, err := ParseController(edited(controllerPage, controller))
		require.NoError(t, err)
		require.Regexp(t, `^[ -~]*$`, c.Model+c.Serial+c.Firmware)
		n, err := ParseNamespace(1, edited(namespacePage, namespace))
		if err != nil {
			return
		}
		info := Describe(c, n)
		for _, size := range []int64{info.Size, int64(info.MaxTransfer), info.MaxErase} {
			require.Positive(t, size)
			require.Zero(t, size%int64(info.BlockSize))
		}
		require.LessOrEqual(t, max(info.MaxErase, int64(info.MaxTransfer))>>n.Shift, int64(maxBlocks))
	})
}

func FuzzActiveNamespaces(f *testing.F) {
	f.Add([]byte{1, 0, 0, 0, 5, 0, 0, 0, 5, 0, 0, 0, 9})
	f.Fuzz(func(t *testing.T, b []byte) {
		ids := ParseActiveNamespaces(b)
		require.IsIncreasing(t, append(append([]uint32{0}, ids...), AllNamespaces))
	})
}

func FuzzHealth(f *testing.F) {
	f.Add(make([]byte, HealthLogSize))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := ParseHealth(b)
		require.Equal(t, len(b) < HealthLogSize, err != nil)
		require.True(t, h.BytesRead%512000 == 0 || h.BytesRead == math.MaxUint64, "it wrapped")
	})
}
