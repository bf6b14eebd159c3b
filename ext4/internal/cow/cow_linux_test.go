package cow

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/internal/operations/devicelabel"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

const testBlock = 4096

type rig struct {
	*Server
	t    *testing.T
	disk *faultdisk.Disk
}

func newRig(t *testing.T, blocks int64) *rig {
	r := &rig{t: t, disk: faultdisk.New(blocks * testBlock)}
	label := devicelabel.Label{Name: rand.Text(), Describe: func() json.RawMessage { return []byte("{}") }}
	var err error
	r.Server, err = Serve(NewTracker(r.disk, testBlock), label, func() error { return nil })
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) write(block, count uint64, value byte) {
	defer r.tracker.BeginWrite(layout.Run{Start: block, Count: count}).Done()
	_, err := r.disk.WriteAt(bytes.Repeat([]byte{value}, int(count)*testBlock), int64(block)*testBlock)
	assert.NoError(r.t, err)
}

func (r *rig) take() (*Client, error) {
	conn, err := net.Dial("unix", r.listener.Addr().String())
	require.NoError(r.t, err)
	c, err := Take(conn, r.t.TempDir())
	if err == nil {
		r.t.Cleanup(c.Close)
	}
	return c, err
}

// The writer raises the blocks by one, from first to last, so at any instant they differ by at most one step down.
func TestSnapshotsShowOneInstantWhileWritesGoOn(t *testing.T) {
	const blocks = 64
	r := newRig(t, blocks)
	stop := make(chan struct{})
	var writer, readers sync.WaitGroup
	writer.Go(func() {
		for i := uint64(0); ; i++ {
			select {
			case <-stop:
				return
			default:
				r.write(i%blocks, 1, byte(i/blocks+1))
			}
		}
	})
	for range 3 {
		readers.Go(func() {
			for range 10 {
				c, err := r.take()
				if !assert.NoError(t, err) {
					return
				}
				block, steps, last := make([]byte, testBlock), 0, byte(0)
				for i := range uint64(blocks) {
					assert.NoError(t, c.Read(block, i))
					if i > 0 {
						steps += int(last - block[0])
					}
					last = block[0]
				}
				assert.LessOrEqual(t, steps, 1)
				c.Close()
			}
		})
	}
	readers.Wait()
	close(stop)
	writer.Wait()
}

func TestReleasedBlocksAreNotSaved(t *testing.T) {
	r := newRig(t, 8)
	c, err := r.take()
	require.NoError(t, err)
	got := make([]byte, 4*testBlock)
	c.Release(layout.Run{Start: 1, Count: 2})
	require.NoError(t, c.Read(got, 0)) // which is served after the release
	r.write(0, 4, 7)
	require.NoError(t, c.Read(got, 0))
	assert.Equal(t, []byte{0, 7, 7, 0}, []byte{got[0], got[testBlock], got[2*testBlock], got[3*testBlock]})
}

func TestAClientThatStallsLosesItsSnapshotAndStopsNoWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker := NewTracker(faultdisk.New(2*maxSavedBytes), testBlock)
		s := newSession(t.Context(), tracker)
		tracker.start(s)
		began := time.Now()
		tracker.BeginWrite(layout.Run{Count: s.Blocks}).Done()
		assert.Equal(t, maxPause, time.Since(began))
		var sent bytes.Buffer
		require.NoError(t, s.sendQueued(&sent))
		_, err := receiveReply(&sent, make([]byte, maxPayload))
		assert.EqualError(t, err, errSlow.Error())
	})
}

func TestSnapshotsAreBoundedAndEndWithTheServer(t *testing.T) {
	r := newRig(t, 8)
	var last *Client
	for range maxSnapshots {
		var err error
		last, err = r.take()
		require.NoError(t, err)
	}
	_, err := r.take()
	assert.EqualError(t, err, errTooMany.Error())
	r.Close()
	assert.ErrorContains(t, last.Read(make([]byte, testBlock), 0), "try again")
	assert.False(t, r.tracker.Active())
}

func encode(messages ...message) []byte {
	var b bytes.Buffer
	for _, m := range messages {
		_ = send(&b, m)
	}
	return b.Bytes()
}

func FuzzRequests(f *testing.F) {
	f.Add(encode(message{header: header{Kind: kindRelease, Blocks: layout.OneBlock(1)}}, message{header: header{Kind: kindRead, Blocks: layout.OneBlock(2)}}))
	f.Fuzz(func(t *testing.T, requests []byte) {
		s := newSession(t.Context(), NewTracker(faultdisk.New(8*testBlock), testBlock))
		var sender sync.WaitGroup
		sender.Go(func() { _ = s.sendQueued(io.Discard) })
		err := s.serveRequests(bytes.NewReader(requests))
		require.NoError(t, s.life.Err(), "no request reaches past the device")
		s.end(err)
		sender.Wait()
	})
}

func FuzzReplies(f *testing.F) {
	f.Add(encode(message{header{Kind: kindGreeting}, []byte(`{"Blocks":8,"BlockSize":1024}`)},
		message{header{Kind: kindSaved, Blocks: layout.OneBlock(3)}, make([]byte, 1024)}))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, replies []byte) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		go func() {
			defer far.Close()
			_, _ = far.Write(replies)
		}()
		if c, err := Take(near, dir); err == nil {
			<-c.life.Done()
			c.Close()
		}
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, left)
	})
}
