package wire

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

// checkTwins compares every way to sum src, with the copy at an offset between bytes that must stay.
func checkTwins(t *testing.T, src []byte, offset int, initial uint16) {
	const fence = "\xa5"
	want := slowSum(src, initial)
	room := bytes.Repeat([]byte(fence), offset+len(src)+64)
	after := slices.Concat(room[:offset], src, room[:64])
	got := [...]uint16{sumPortable(src, initial), Sum(src, initial), CopySum(room[offset:], src, initial)}
	if got != [...]uint16{want, want, want} || !bytes.Equal(after, room) {
		require.FailNow(t, "the twins differ", "%d bytes to offset %d from %#x: want %#x, got %#x; copied right: %t",
			len(src), offset, initial, want, got, bytes.Equal(after, room))
	}
}

func TestVectorsMatchTheirTwinAtEveryLengthAndAlignment(t *testing.T) {
	random, data := rand.New(rand.NewPCG(1, 2)), noise(1600)
	for length := range 1536 {
		for offset := range 32 {
			checkTwins(t, data[offset:][:length], random.IntN(64), uint16(random.Uint32()))
		}
	}
}

func TestVectorLanesDoNotOverflow(t *testing.T) {
	for _, word := range []string{"\xff\xff", "\x00\x00", "\xff\x00", "\xff\xff\x00\x00", "\x00\x00\xff\xff"} {
		data := bytes.Repeat([]byte(word), maxVector)
		for _, length := range []int{minVector, 1460, 65535, maxVector - 1, maxVector, maxVector + 1, maxVector + 4, 2 * maxVector} {
			for _, initial := range []uint16{0, 1, 0xffff} {
				checkTwins(t, data[:length], 0, initial)
			}
		}
	}
}

func TestCopySumStaysWithinItsDestination(t *testing.T) {
	room := make([]byte, 256)
	assert.Panics(t, func() { CopySum(room[:127], noise(128), 0) })
	assert.Equal(t, make([]byte, 256), room)
}

func FuzzVectors(f *testing.F) {
	f.Add(noise(1460), uint8(3), uint8(54), uint16(0xffff))
	f.Fuzz(func(t *testing.T, b []byte, from, to uint8, initial uint16) {
		checkTwins(t, b[min(int(from), len(b)):], int(to), initial)
	})
}

// BenchmarkChecksum reports how many times faster than the portable code a full segment is summed, and copied and summed.
func BenchmarkChecksum(b *testing.B) {
	const calls = 1000
	src, dst := noise(54 + 1460)[54:], make([]byte, 54+1460)[54:]
	var sum uint16
	ways := []func(){
		func() { sum ^= sumPortable(src, 1) },
		func() { sum ^= Sum(src, 1) },
		func() { sum ^= Sum(dst[:copy(dst, src)], 1) },
		func() { sum ^= CopySum(dst, src, 1) },
	}
	times := make([][]float64, len(ways))
	for b.Loop() {
		for i, way := range ways {
			start := time.Now()
			for range calls {
				way()
			}
			times[i] = append(times[i], float64(time.Since(start))/calls)
		}
	}
	median := func(way int) float64 {
		slices.Sort(times[way])
		return times[way][len(times[way])/2]
	}
	b.ReportMetric(median(1), "ns/op")
	b.ReportMetric(median(0)/median(1), "x-portable")
	b.ReportMetric(median(2)/median(3), "x-two-passes")
}
