package cow

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/duet/duet/ext4/internal/blockset"
	"github.com/duet/duet/ext4/internal/layout"
)

// greetingTimeout is how long the program has to sync its volume and answer.
const greetingTimeout = time.Minute

var (
	errGone     = errors.New("the program that had the volume has ended; try again")
	errProtocol = errors.New("the program sent a message that is not valid")
)

// A Client is a snapshot, in the process that asked for it.
type Client struct {
	Greeting
	conn    net.Conn
	tempDir string
	// life ends when the snapshot does, with the reason as its cause.
	life      context.Context
	end       context.CancelCauseFunc
	receiving sync.WaitGroup
	sending   sync.Mutex

	mu sync.Mutex
	// store has the blocks of saved, each at its own offset. It is nil until there is one.
	store  *os.File
	saved  blockset.Set
	reads  map[uint64]*pendingRead
	lastID uint64
}

type pendingRead struct {
	p        []byte
	answered chan struct{}
}

// Take asks the program at the other end of conn for a snapshot, and owns conn
// from now on. Blocks that the program overwrites are kept in a nameless file in tempDir.
func Take(conn net.Conn, tempDir string) (*Client, error) {
	c := &Client{conn: conn, tempDir: tempDir, reads: map[uint64]*pendingRead{}}
	replies, buffer := bufio.NewReader(conn), make([]byte, maxPayload)
	if err := c.greet(replies, buffer); err != nil {
		_ = conn.Close()
		return nil, err
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.receiving.Go(func() {
		defer conn.Close()
		for c.life.Err() == nil {
			m, err := receiveReply(replies, buffer)
			if err == nil {
				err = c.handle(m)
			}
			if err != nil {
				c.end(err)
			}
		}
	})
	return c, nil
}

func receiveReply(r io.Reader, buffer []byte) (message, error) {
	switch m, err := receive(r, buffer); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return m, fmt.Errorf("the program has not answered for %v; check that it runs, and that its device is there", greetingTimeout)
	case err != nil:
		return m, errGone
	case m.Kind == kindFailure:
		quoted := strconv.Quote(string(m.payload)) // so that it cannot steer a terminal
		return m, errors.New(quoted[1 : len(quoted)-1])
	default:
		return m, nil
	}
}

func (c *Client) greet(replies io.Reader, buffer []byte) error {
	_ = c.conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	defer func() { _ = c.conn.SetReadDeadline(time.Time{}) }()
	c.request(header{Kind: kindTake, ID: version})
	m, err := receiveReply(replies, buffer)
	if err != nil {
		return err
	}
	if m.Kind != kindGreeting || json.Unmarshal(m.payload, &c.Greeting) != nil ||
		!slices.Contains([]int{1024, 2048, 4096}, c.BlockSize) || c.Blocks >= 1<<48 {
		return errProtocol
	}
	return nil
}

// request ignores a failure, because the receiver then finds the connection closed too, and perhaps the reason.
func (c *Client) request(h header) {
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = send(c.conn, message{header: h})
}

func (c *Client) handle(m message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch read := c.reads[m.ID]; {
	case m.Kind == kindData && read != nil && len(read.p) == len(m.payload):
		copy(read.p, m.payload)
		delete(c.reads, m.ID)
		close(read.answered)
		return nil
	case m.Kind == kindSaved && c.contains(m.Blocks) && c.bytes(m.Blocks.Count) == int64(len(m.payload)):
		if err := c.keep(m); err != nil {
			return fmt.Errorf("keep the blocks that the program overwrites: %w; make room there, or name another folder with TMPDIR", err)
		}
		return nil
	}
	return errProtocol
}

func (c *Client) keep(m message) (err error) {
	if c.store == nil {
		c.store, err = os.CreateTemp(c.tempDir, ".duet-snapshot-")
		if err != nil {
			return err
		}
		_ = os.Remove(c.store.Name())
	}
	_, err = c.store.WriteAt(m.payload, c.bytes(m.Blocks.Start))
	c.saved.Add(m.Blocks)
	return err
}

// Read fills p with whole blocks of the snapshot.
func (c *Client) Read(p []byte, block uint64) error {
	for piece := range slices.Chunk(p, maxPayload) {
		r := layout.Run{Start: block, Count: uint64(len(piece) / c.BlockSize)}
		if err := c.readLive(piece, r); err != nil {
			return err
		}
		if err := c.overlay(piece, r); err != nil {
			return err
		}
		block = r.End()
	}
	return nil
}

func (c *Client) readLive(p []byte, r layout.Run) error {
	read := &pendingRead{p, make(chan struct{})}
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.reads[id] = read
	c.mu.Unlock()
	c.request(header{Kind: kindRead, ID: id, Blocks: r})
	select {
	case <-read.answered:
		return nil
	case <-c.life.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.reads, id)
		return context.Cause(c.life)
	}
}

func (c *Client) overlay(p []byte, r layout.Run) error {
	c.mu.Lock()
	store, saved := c.store, slices.Collect(c.saved.Present(r))
	c.mu.Unlock()
	for _, part := range saved {
		if _, err := store.ReadAt(p[c.bytes(part.Start-r.Start):][:c.bytes(part.Count)], c.bytes(part.Start)); err != nil {
			return err
		}
	}
	return nil
}

// Release tells the program that it need not save these blocks. What they read as is undefined from now on.
func (c *Client) Release(r layout.Run) { c.request(header{Kind: kindRelease, Blocks: r}) }

// Close ends the snapshot, and the reads that are in progress.
func (c *Client) Close() {
	c.end(os.ErrClosed)
	_ = c.conn.Close()
	c.receiving.Wait()
	if c.store != nil {
		_ = c.store.Close()
	}
}
