package tcp_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

func TestStatusIsNamedAndNotRetried(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	g.on(spec.OpRead, 1, refuse(block.StatusUnrecoveredRead))
	_, err := dev.ReadAt(make([]byte, 512), 0)
	assert.ErrorIs(t, err, block.StatusUnrecoveredRead)
	g.on(spec.OpWrite, 1, refuse(block.StatusCapacityExceeded))
	_, err = dev.WriteAt(make([]byte, 512), 0)
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.EqualValues(t, 1, g.associations.Load())
}

// Each wrong answer is to a command of 1024 bytes.
func TestWrongAnswers(t *testing.T) {
	const last, success = 4, 8
	type answer func(s *session, id uint16) []byte
	data := func(flags byte, offset, count, actual int) answer {
		return func(s *session, id uint16) []byte {
			return s.transferPDU(7, flags, id, 0, offset, count, filled(9, actual))
		}
	}
	r2t := func(offset, count int) answer {
		return func(s *session, id uint16) []byte { return s.transferPDU(9, 0, id, 0, offset, count, nil) }
	}
	done := func(s *session, id uint16) []byte { return s.responsePDU(id, 0, 0) }
	both := func(a, b answer) answer {
		return func(s *session, id uint16) []byte { return append(slices.Clone(a(s, id)), b(s, id)...) }
	}
	flip := func(a answer, at int, bits byte) answer {
		return func(s *session, id uint16) []byte {
			pdu := a(s, id)
			pdu[at] ^= bits
			return pdu
		}
	}
	whole := data(last|success, 0, 1024, 1024)
	for name, c := range map[string]struct {
		write   bool
		digests string
		answer  answer
		want    string
		// fatal is the status of the host's termination request, if it sends one.
		fatal uint16
	}{
		"no data":             {answer: done, want: "success after 0 of 1024", fatal: 2},
		"half the data":       {answer: both(data(last, 0, 512, 512), done), want: "success after 512 of 1024", fatal: 2},
		"half with the flag":  {answer: data(last|success, 0, 512, 512), want: "success after 512 of 1024", fatal: 2},
		"one half twice":      {answer: both(data(0, 0, 512, 512), data(last|success, 0, 512, 512)), want: "512 bytes at 0, after 512", fatal: 4},
		"a gap":               {answer: data(last, 512, 512, 512), want: "512 bytes at 512, after 0", fatal: 4},
		"too much":            {answer: data(last, 0, 1028, 1028), want: "1028 bytes at 0", fatal: 4},
		"a count that wraps":  {answer: data(last, 0, -1, 4), want: "4294967295 bytes", fatal: 4},
		"empty data":          {answer: data(last, 0, 0, 0), want: "0 bytes at 0", fatal: 4},
		"lengths that differ": {answer: data(last, 0, 1024, 512), want: "in a PDU of 536", fatal: 1},
		"early success":       {answer: data(success, 0, 1024, 1024), want: "before the last data", fatal: 1},
		"data in the header":  {answer: flip(whole, 3, 8), want: "inside its header", fatal: 1},
		"header length":       {answer: flip(whole, 2, 0x80), want: "a header of 152", fatal: 1},
		"unknown type":        {answer: flip(whole, 0, 0x40), want: "type 71", fatal: 1},
		"long response":       {answer: flip(done, 7, 1), want: "type 5 and 16777240 bytes", fatal: 1},
		"another slot":        {answer: flip(whole, 9, 3), want: "no open command", fatal: 1},
		"an earlier command":  {answer: flip(whole, 9, 0x80), want: "no open command", fatal: 1},
		"R2T for a read":      {answer: r2t(0, 1024), want: "an R2T for 1024 bytes at 0, after 0 of 0", fatal: 4},
		"R2T past the end":    {write: true, answer: r2t(1024, 512), want: "an R2T for 512 bytes at 1024", fatal: 4},
		"data for a write":    {write: true, answer: whole, want: "a data PDU for 1024 bytes", fatal: 4},
		"header digest":       {digests: "header", answer: flip(whole, 12, 1), want: "does not match its digest", fatal: 3},
		"missing digest":      {digests: "data", answer: flip(whole, 1, 2), want: "other digests", fatal: 1},
		"data digest":         {digests: "data", answer: flip(whole, 100, 1), want: "did not match its digest"},
		"termination":         {answer: flip(flip(done, 0, 5^3), 8, 2), want: "terminated the connection: PDU sequence error"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newTarget(t, profile{})
			options := "digests=false"
			if c.digests != "" {
				options = "digests=" + c.digests
			}
			dev := g.open(options)
			q, err := dev.NewQueue()
			require.NoError(t, err)
			buffer, err := dev.Alloc(3 * 1024)
			require.NoError(t, err)
			clear(buffer)
			op, command := spec.OpRead, nvme.Command{Op: nvme.Read, Data: buffer[1024:2048]}
			if c.write {
				op, command.Op = spec.OpWrite, nvme.Write
			}
			misanswer := func(s *session, command *spec.Command, _ []byte) { s.send(c.answer(s, command.ID)) }
			completions := make([]nvme.Completion, 1)

			g.on(op, -1, misanswer)
			err = run(q, completions, command)
			assert.ErrorIs(t, err, syscall.EIO)
			assert.ErrorContains(t, err, c.want)

			clear(command.Data)
			g.on(op, 1, misanswer)
			assert.NoError(t, run(q, completions, command), "once is forgiven")
			assert.Equal(t, filled(0, len(buffer)), buffer)
			g.locked(func() {
				for _, status := range g.terminations { // a reset may overtake some
					assert.Equal(t, c.fatal, status)
				}
			})
		})
	}
}
