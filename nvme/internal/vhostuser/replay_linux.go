package vhostuser

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/duet/duet/nvme/internal/block"
)

// batchPollInterval is how often runBatch looks for answers.
const batchPollInterval = 500 * time.Microsecond

// runBatch sends commands through a session that no virtqueue uses yet, and
// waits for them. It returns the first status that is not success, or the session's failure.
func (s *session) runBatch(batch []block.Command, limit time.Duration) (refusal, err error) {
	c := s.channels[0]
	for slot := range batch {
		c.offer(slot, &batch[slot])
	}
	c.publish()
	deadline := time.Now().Add(limit)
	for left := len(batch); left > 0; {
		slot, status, err := c.next()
		switch {
		case err != nil:
			return nil, err
		case slot >= 0:
			refusal = cmp.Or(refusal, c.outcome(slot, status, &batch[slot]))
			left--
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%w: %w", block.StatusTimeout, errSilent)
		default:
			if err := s.pause(batchPollInterval); err != nil {
				return nil, err
			}
		}
	}
	return refusal, s.conn.SetReadDeadline(time.Time{})
}

// pause sleeps, and fails if the session ends meanwhile.
func (s *session) pause(d time.Duration) error {
	_ = s.conn.SetReadDeadline(time.Now().Add(d))
	if _, err := s.conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		return errHungUp
	}
	return nil
}

// readSerial returns the disk's serial number, or nothing if it has none. An answer also shows that the rings work.
func (s *session) readSerial(limit time.Duration) (string, error) {
	serial := make([]byte, serialLen)
	_, err := s.runBatch([]block.Command{{Op: opIdentify, Data: serial}}, limit)
	return block.Text(serial), err
}
