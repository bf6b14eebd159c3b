package resp

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

func TestATransactionsReplyIsBoundedWhateverItIsMadeOf(t *testing.T) {
	w := (&protocol.Service{Store: store.New(0)}).NewWorker()
	s := &session{w: w, transaction: &transaction{requests: []byte("PING\nPING\n"), count: 2}}
	w.Out = make([]byte, protocol.MaxReply-10, protocol.MaxReply+100) // as if earlier replies had filled it
	s.exec(nil)
	w.Tx.Done()
	assert.True(t, s.overflowed)
	assert.Zero(t, len(w.Out))
}
