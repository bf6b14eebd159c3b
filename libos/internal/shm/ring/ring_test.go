package ring

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A model is one direction of a stream, whose carrier is a buffer.
type model struct {
	memory     []byte
	r          *Reader
	w          *Writer
	carrier    bytes.Buffer
	sent, read uint32
	onRing     bool
	viaRing    int
}

func newModel() *model {
	m := &model{memory: make([]byte, MemorySize), sent: 1<<32 - 1000, read: 1<<32 - 1000}
	m.r, _ = Ends(m.memory, Right)
	_, m.w = Ends(m.memory, Left)
	m.w.ReportCarrier(m.sent)
	return m
}

func (m *model) write(p []byte) int {
	n, open := m.w.Write(p, m.sent)
	if m.viaRing += n; open || n > 0 {
		return n
	}
	m.carrier.Write(p)
	m.sent += uint32(len(p))
	m.w.ReportCarrier(m.sent)
	return len(p)
}

func (m *model) readSome(p []byte) (n int, ok bool) {
	if m.onRing {
		pending, ok := m.r.Look(m.read)
		switch {
		case !ok:
			return 0, false
		case pending.Owed > 0:
			p = p[:min(len(p), pending.Owed)]
		case pending.Buffered > 0:
			n = min(len(p), pending.Buffered)
			m.r.Peek(p[:n])
			m.r.Discard(n)
			return n, true
		case pending.Open:
			return 0, true
		default:
			m.onRing = false
		}
	}
	n, _ = m.carrier.Read(p)
	m.read += uint32(n)
	return n, true
}

func TestBytesStayInOrderWhateverCarriesThem(t *testing.T) {
	source := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	for seed := range uint64(20) {
		random, m := rand.New(rand.NewPCG(seed, 0)), newModel()
		largest := 64 << (10 + seed%5)
		size := func() int { return 1 + random.IntN(largest)>>random.IntN(16) }
		got := make([]byte, len(source))
		for written, read := 0, 0; read < len(source); {
			switch step := random.IntN(100); {
			case step < 45:
				written += m.write(source[written:min(written+size(), len(source))])
			case step < 90:
				n, ok := m.readSome(got[read:min(read+size(), len(got))])
				require.True(t, ok)
				read += n
			case step < 92:
				m.r.Seal()
			case step < 94:
				m.w.Seal()
			case step < 95:
				m.w.Trim(func(pages []byte) { clear(pages) })
			case !m.onRing:
				m.onRing = m.r.Open()
				require.True(t, m.onRing)
			}
		}
		require.True(t, bytes.Equal(source, got), "seed %d", seed)
		assert.Positive(t, m.viaRing)
		assert.Less(t, m.viaRing, len(source))
	}
}

func TestPositionsWrapInARingThatIsNeverEmpty(t *testing.T) {
	m := newModel()
	m.w.tail = positionMask - 10
	m.w.head, m.r.head = m.w.tail-1, m.w.tail-1
	m.w.store(stateAt, uint32(m.w.tail)|flagOpen)
	m.r.store(headAt, uint32(m.r.head))
	m.onRing, m.r.open, m.r.backlog = true, true, m.read
	const text = "past the end of the positions"
	for n := 0; n < len(text); {
		n += m.write([]byte(text[n:]))
	}
	got := make([]byte, 100)
	n, ok := m.readSome(got)
	require.True(t, ok)
	assert.Equal(t, "\x00"+text, string(got[:n]))
}

func TestSmallMessagesStayInOnePage(t *testing.T) {
	m := newModel()
	m.onRing = m.r.Open()
	message := make([]byte, 100)
	assert.Zero(t, testing.AllocsPerRun(10_000, func() {
		m.write(message)
		m.readSome(message)
	}))
	assert.Greater(t, m.viaRing, Size)
	assert.LessOrEqual(t, m.w.Touched(), 4096)
}

func TestAReaderThatOpensItsRingKnowsOfTheOverflow(t *testing.T) {
	m := newModel()
	m.onRing = m.r.Open()
	m.write([]byte("ring"))
	m.w.Seal()
	m.write([]byte("overflow"))
	for range 2 {
		m.readSome(make([]byte, 4))
	}
	require.True(t, m.r.Open())
	pending, _ := m.r.Look(m.read)
	assert.Equal(t, Pending{Owed: len("flow"), Open: true}, pending)
}

func TestAnEndedRingCannotBeOpened(t *testing.T) {
	m := newModel()
	m.w.End()
	assert.False(t, m.r.Open())
	assert.True(t, m.r.WriterEnded())
}

// FuzzControlBlock rewrites the peer's words between calls, none of which may go outside the ring.
func FuzzControlBlock(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3, 0x80, 1, 255, 255, 255, 255, 2, 0, 0, 8, 0, 0, 0, 0, 8, 0xa0})
	f.Add([]byte("\x9200\x00\x80")) // a head that is ahead of the tail
	buffer := make([]byte, 2*Size)
	f.Fuzz(func(t *testing.T, script []byte) {
		m := newModel()
		for ; len(script) >= 5; script = script[5:] {
			m.onRing = m.onRing || m.r.Open()
			copy(m.memory[[]int{stateAt, carrierSentAt, headAt, carrierReadAt}[script[0]%4]:], script[1:5])
			// A reader that reports progress, truly or not, lets one call write more than the ring holds.
			message := buffer[:1<<(script[0]%21)]
			n, _ := m.w.Write(message, 0)
			assert.LessOrEqual(t, n, len(message))
			assert.LessOrEqual(t, m.w.Touched(), Size)
			n, _ = m.readSome(buffer)
			assert.LessOrEqual(t, max(n, m.r.Unread(), m.w.Unread()), Size)
		}
	})
}
