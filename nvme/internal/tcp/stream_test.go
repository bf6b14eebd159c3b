package tcp

import (
	"bytes"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
	"github.com/duet/duet/nvme/internal/writelog"
)

var plain = format{alignment: 4, maxData: 4096}

func transferPDU(f format, kind pduType, flags uint8, id uint16, offset, count int, data []byte) []byte {
	var h [headerLen]byte
	le.PutUint16(h[atCommandID:], id)
	le.PutUint32(h[atOffset:], uint32(offset))
	le.PutUint32(h[atCount:], uint32(count))
	return f.appendPDU(nil, kind, flags, h[commonLen:], data)
}

func responsePDU(f format, id uint16, status block.Status) []byte {
	var b [spec.CompletionSize]byte
	(&spec.Completion{ID: id, Status: spec.FieldOf(status)}).Encode(b[:])
	return f.appendPDU(nil, pduResponse, 0, b[:], nil)
}

// The value is that of RFC 3720, B.4.
func TestDigestIsCRC32C(t *testing.T) {
	assert.Equal(t, []byte{0xaa, 0x36, 0x91, 0x8a}, le.AppendUint32(nil, digest(make([]byte, 32))))
}

func TestPDUsMayArriveByteByByte(t *testing.T) {
	f := format{digests: bothDigests, alignment: 64}
	s, finished := newStream(f, 1, 0), false
	r := &request{receive: make([]byte, 8), done: func() { finished = true }}
	s.start(r)
	s.output(nil)
	for _, b := range slices.Concat(
		transferPDU(f, pduTargetData, 0, r.entry.ID, 0, 4, []byte("abcd")),
		transferPDU(f, pduTargetData, flagLast|flagSuccess, r.entry.ID, 4, 4, []byte("efgh")),
	) {
		require.False(t, finished)
		require.NoError(t, s.input([]byte{b}))
	}
	assert.True(t, finished)
	assert.Equal(t, "abcdefgh", string(r.receive))
}

func TestWriteWithDataOutstanding(t *testing.T) {
	asked := func() (*stream, uint16) {
		s, r := newStream(plain, 1, 0), &request{send: make([]byte, 1024), done: func() {}}
		s.start(r)
		s.output(nil)
		require.NoError(t, s.input(transferPDU(plain, pduR2T, 0, r.entry.ID, 0, 512, nil)))
		return s, r.entry.ID
	}
	s, id := asked()
	assert.ErrorContains(t, s.input(transferPDU(plain, pduR2T, 0, id, 512, 512, nil)), "a second R2T")
	s, id = asked()
	assert.ErrorContains(t, s.input(responsePDU(plain, id, 0)), "success after 0 of 1024")
	s, id = asked()
	require.NoError(t, s.input(responsePDU(plain, id, block.StatusWriteFault)))
	assert.Empty(t, s.output(nil), "the data of a command that has ended is not ours to read")
}

func TestViolationIsAnsweredWithItsHeader(t *testing.T) {
	c := &connection{mu: new(sync.Mutex), stream: newStream(plain, 1, 0)}
	ours, theirs := net.Pipe()
	c.conn = undated{ours}
	go func() {
		_ = c.read()
		_ = ours.Close()
	}()
	stray := responsePDU(plain, 7, 0)
	_, err := theirs.Write(stray)
	require.NoError(t, err)
	got, err := io.ReadAll(theirs)
	require.NoError(t, err)
	assert.Equal(t, slices.Concat([]byte{2, 0, 24, 0, 48, 0, 0, 0, 1, 0, 20}, make([]byte, 13), stray), got)
}

// undated ignores write deadlines, which a loaded machine could miss.
type undated struct{ net.Conn }

func (undated) SetWriteDeadline(time.Time) error { return nil }

// A rig is a queue whose connections have no goroutines: the fuzzer plays both ends.
type rig struct {
	*testing.T
	*queue
	format format
	memory [rigDepth][rigGuard + 2*rigBlock + rigGuard]byte
	// pending has the commands that are open, and delivered what the target has sent on this connection.
	pending   map[uint64]block.Command
	delivered int
	script    []byte
}

const rigDepth, rigGuard, rigBlock = 4, 16, 512

func (r *rig) next() int {
	if len(r.script) == 0 {
		return 0
	}
	b := r.script[0]
	r.script = r.script[1:]
	return int(b)
}

func (r *rig) reconnect(cause error) {
	r.detach(cause)
	r.delivered = 0
	r.attach(&connection{association: endpoint{}.begin(r.Context()), mu: &r.mu, stream: newStream(r.format, rigDepth-1, rigBlock)})
}

func (r *rig) submit(choice int) {
	c := block.Command{Tag: uint64(choice % rigDepth), Op: block.Op(choice / rigDepth % 5), FUA: choice > 200, Length: 2 * rigBlock}
	if _, open := r.pending[c.Tag]; open {
		return
	}
	if c.Op == block.Read || c.Op == block.Write {
		c.Data = r.memory[c.Tag][rigGuard:][:rigBlock<<(choice/20%2)]
	}
	r.pending[c.Tag] = c
	r.Submit([]block.Command{c})
}

// pdu is the script's own bytes, or a PDU about an open command with perhaps one byte changed.
func (r *rig) pdu(kind int) (b []byte) {
	id := r.connection.stream.slots[r.next()%(rigDepth-1)].id
	switch shape := r.next(); kind {
	case 0:
		b, r.script = slices.Clone(r.script[:min(shape, len(r.script))]), r.script[min(shape, len(r.script)):]
	case 1:
		b = responsePDU(r.format, id, block.Status(shape))
	case 2:
		b = transferPDU(r.format, pduR2T, 0, id, shape&1*rigBlock, shape>>1&3*rigBlock, nil)
	default:
		count := shape >> 1 & 3 * rigBlock
		b = transferPDU(r.format, pduTargetData, uint8(shape>>1)&(flagLast|flagSuccess), id, shape&1*rigBlock, count, bytes.Repeat([]byte{0xee}, count))
	}
	if at := r.next() - 1; at >= 0 && at < len(b) {
		b[at] ^= byte(r.next())
	}
	return b
}

func (r *rig) deliver(b []byte) {
	for piece := range slices.Chunk(b, 1+r.next()*8) {
		r.delivered += len(piece)
		termination, err := r.connection.input(piece)
		require.LessOrEqual(r, len(termination), maxTermLen)
		r.collect()
		if err != nil {
			r.reconnect(err)
			return
		}
	}
}

func (r *rig) collect() {
	var done [rigDepth]block.Completion
	for _, completion := range done[:r.Poll(done[:])] {
		c, open := r.pending[completion.Tag]
		require.True(r, open, "a command completes once")
		delete(r.pending, c.Tag)
		if completion.Err == nil && c.Op == block.Read {
			require.GreaterOrEqual(r, r.delivered, len(c.Data))
			require.Equal(r, len(c.Data), r.tasks[c.Tag].moved, "a read that succeeds has all its data")
		}
		clear(c.Data)
	}
}

func FuzzQueue(f *testing.F) {
	f.Add([]byte{0, 0, 0, 1, 7, 0, 26, 0, 0})                               // a read that ends with its data
	f.Add([]byte{3, 0, 24, 1, 6, 0, 4, 0, 9, 1, 5, 0, 0, 0, 3})             // a write by R2T, with digests
	f.Add([]byte{1, 0, 4, 0, 9, 0, 14, 0, 19, 1, 2, 1, 5, 1, 0, 0, 0, 3})   // every other command, and a reconnect
	f.Add([]byte{0, 0, 0, 1, 4, 0, 8, 3, 0, 24, 0, 24, 0, 0, 0, 0, 200, 3}) // raw bytes
	f.Fuzz(func(t *testing.T, script []byte) {
		r := &rig{T: t, script: script, pending: map[uint64]block.Command{}}
		choice := r.next()
		r.format = format{digests: uint8(choice) & bothDigests, alignment: 4 * (1 + choice>>3), maxData: rigBlock}
		r.queue = newQueue(&description{namespace: spec.Namespace{ID: 1, Shift: 9}, info: block.Info{MaxTransfer: rigBlock}}, writelog.New(4*rigBlock, 4), rigDepth, time.Hour)
		defer r.watchdog.Stop()
		r.reconnect(io.EOF)
		for len(r.script) > 0 {
			switch step := r.next() % 8; step {
			case 0:
				r.submit(r.next())
			case 1:
				r.connection.stream.output(nil)
			case 2:
				r.reconnect(io.EOF)
			case 3:
				require.Equal(t, r.ended.Len() == 0, r.Arm())
			default:
				r.deliver(r.pdu(step - 4))
			}
			r.collect()
			for tag, memory := range r.memory {
				if c := r.pending[uint64(tag)]; c.Op == block.Read {
					clear(memory[rigGuard:][:len(c.Data)]) // of a copy
				}
				require.True(t, memory == [len(memory)]byte{}, "only the data of an open read is written")
			}
		}
		r.detach(errChanged)
		r.collect()
		require.Empty(t, r.pending, "every command completes")
		require.Zero(t, r.open)
		require.False(t, r.log.Reserving())
	})
}

// FuzzReports covers what the target says outside a stream's framing.
func FuzzReports(f *testing.F) {
	f.Add(append([]byte{1, 0, 128, 0, 128, 0, 0, 0, 0, 0, 1, 3, 0, 16}, make([]byte, 114)...))
	f.Add(append([]byte{3, 16}, make([]byte, 18)...))
	f.Add(slices.Concat([]byte{3, 1, 2}, make([]byte, 29), []byte("4420"), make([]byte, 220), []byte("nqn"), make([]byte, 765)))
	f.Fuzz(func(t *testing.T, b []byte) {
		agreed, err := initialize(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(b), io.Discard}, bothDigests)
		if err == nil {
			require.True(t, agreed.alignment >= 4 && agreed.alignment <= 128 && agreed.maxData >= 4096 && agreed.maxData <= maxTransfer)
		} else {
			require.NotContains(t, err.Error(), "\n")
		}
		if uuid := parseUUID(b); uuid != [16]byte{} {
			require.True(t, bytes.Contains(b, uuid[:]))
		}
		require.False(t, bytes.ContainsAny([]byte(endpoint{}.describeOffers(parseOffers(b))), "\x00\x1b\r\n"))
	})
}
