package protocol

import (
	"crypto/sha256"
	"crypto/subtle"
	"sync/atomic"
	"time"

	"github.com/duet/duet/examples/kv/internal/store"
)

const (
	// MaxRequest bounds one request, and the commands of one transaction.
	MaxRequest = 256 << 20
	// MaxReply bounds one reply. A client that asks for more gets an error.
	MaxReply = 256 << 20
	// MaxBeforeAuth bounds a value from a client that has yet to give the password.
	MaxBeforeAuth = 16 << 10
)

// A Session is one connection's side of a protocol.
type Session interface {
	// Execute answers the first request of in, and returns its length. It returns 0 if the request is
	// incomplete. The next call then gets the same bytes and more, and does not parse the old ones
	// again.
	Execute(w *Worker, in []byte) (used int)
	// Queued returns the bytes of requests that Execute has kept for later.
	Queued() int
	// Authenticated tells whether the client has given the password.
	Authenticated() bool
	// State returns what CLIENT LIST shows of the session.
	State() ClientState
	// RequestTag returns what AppendFailure needs to know about the last request.
	RequestTag() RequestTag
	// AppendFailure appends the error reply for a request whose commit has failed.
	AppendFailure(out []byte, r RequestTag, cause error) []byte
	// TooManyClients returns the reply for a connection that exceeds the limit on clients.
	TooManyClients() string
}

// A RequestTag identifies a request. Only the Session that returned it can interpret it.
type RequestTag uint64

// A Write is a class of command that a disk may refuse.
type Write uint8

// A full disk refuses Storing commands, but accepts Deleting ones because they make room.
const (
	Storing Write = iota + 1
	Deleting
)

// A Service is what all connections share.
type Service struct {
	Store    *store.Store
	Password Password
	// Refusal returns why the disk accepts no such write now, or nil. The field is nil without a disk.
	Refusal func(deleting bool) error
	// Sync is "always", "second", or "" without a disk.
	Sync    string
	Started time.Time
	Shared  SharedValues
	Clients Clients

	Open, Accepted, Requests atomic.Int64
	// Parallel is set once a port is served by more than one loop.
	Parallel atomic.Bool
}

// A Worker is what the connections of one loop share, so that an idle one holds no buffer.
type Worker struct {
	*Service
	Tx *store.Tx
	// Serving is the connection whose batch is running.
	Serving *Listing
	// Out gathers the replies of a batch. Use AppendValue for an item's value, and Truncate to shorten it.
	Out     []byte
	splices []Splice // in order; a batch ends with the first reply that has any
	spliced int      // the bytes of their values
	// Hangup closes the connection once Out is sent.
	Hangup bool
	// Args and Scratch are for use within one batch.
	Args    [][]byte
	Scratch []byte
	// Ahead holds the batch's next requests, if they have been parsed early. AheadRoom is its storage.
	Ahead     []Parsed
	AheadRoom [store.PrefetchGroup]Parsed
}

// Parsed is a request, and its length on the wire.
type Parsed struct {
	Args   [][]byte
	Length int
}

// NewWorker returns a worker for one loop.
func (s *Service) NewWorker() *Worker { return &Worker{Service: s, Tx: s.Store.NewTx()} }

// Admit returns an error if a write of this kind must not start now.
func (w *Worker) Admit(kind Write) error {
	if w.Refusal == nil {
		return nil
	}
	return w.Refusal(kind == Deleting)
}

// A Password guards the store. The zero value is none.
type Password struct{ digest *[sha256.Size]byte }

// NewPassword returns the zero Password for an empty text.
func NewPassword(text string) Password {
	if text == "" {
		return Password{}
	}
	return Password{new(sha256.Sum256([]byte(text)))}
}

// Required tells whether there is a password.
func (p Password) Required() bool { return p.digest != nil }

// Matches compares digests, so that its time tells nothing of the password or its length.
func (p Password) Matches(attempt []byte) bool {
	digest := sha256.Sum256(attempt)
	return p.Required() && subtle.ConstantTimeCompare(digest[:], p.digest[:]) == 1
}
