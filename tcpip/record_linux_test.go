package tcpip

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/segment"
)

var stopTime = flag.Duration("stop-time", time.Second, "for how long to stop a writing process at random instructions")

// queueOf loads a stream, and returns its bytes.
func queueOf(t *testing.T, stream *connmem.Stream) (all []byte) {
	own := make([]byte, stream.OwnLen)
	loans, err := stream.Load(own)
	require.NoError(t, err)
	for _, l := range loans {
		all, own = append(append(all, own[:l.After]...), l.Bytes...), own[l.After:]
	}
	runtime.KeepAlive(loans)
	return append(all, own...)
}

func onlyStream(t *testing.T, descriptors []int) *connmem.Stream {
	streams, err := connmem.Read(descriptors, 0)
	require.NoError(t, err)
	require.Len(t, streams, 1)
	t.Cleanup(streams[0].Discard)
	return streams[0]
}

// progress is what a writing process shows its parent, in sequence numbers.
type progress struct{ written, acked atomic.Uint32 }

func mapProgress(t *testing.T, fd int) *progress {
	page, err := unix.Mmap(fd, 0, int(unsafe.Sizeof(progress{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Munmap(page) })
	return (*progress)(unsafe.Pointer(&page[0]))
}

// The writing process's stream repeats with this period, so that a sequence number tells its byte.
const writerPeriod = 1 << 20

const writerEnv = "DUET_TEST_WRITER"

// writeUntilKilled does little but change one send queue, so that most instants fall within such a change.
func writeUntilKilled(t *testing.T) {
	shown, r := mapProgress(t, 3), rand.New(rand.NewPCG(1, 2))
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	_, c := p.connect(p.listen(1)[0])
	blob, budget := noiseBlob(), budgetOf(p.server)
	shown.written.Store(uint32(c.snd.Flight().Una()))
	shown.acked.Store(uint32(c.snd.Flight().Una()))
	descriptors := p.server.config.Memory.Descriptors()
	fmt.Println(descriptors[0], descriptors[1])
	for {
		end := c.snd.Flight().Una().Add(c.snd.Queue().Len())
		at, written := int(end%writerPeriod), 0
		switch op := r.IntN(16); {
		case op == 0 && r.IntN(4) == 0: // short memory makes queues move to smaller rings
			*budget = oneOf(r, DefaultBudget, 2*p.server.pool.InUse())
		case op < 7:
			written, _ = c.Write(noise()[at:min(at+1+r.IntN(oneOf(r, 50, 50, 50, 700, 9000)), writerPeriod)])
		case op < 9:
			written, _ = c.WriteBlob(blob.Slice(at, min(at+buffer.MinBlobRef+r.IntN(100), writerPeriod)))
		case c.snd.Queue().Len() > 0:
			acked := min(1+r.IntN(2*c.snd.Queue().Len()), c.snd.Queue().Len())
			shown.acked.Store(uint32(c.snd.Flight().Una().Add(acked)))
			ack := c.snd.Flight().Una().Add(acked)
			c.snd.Flight().AssumeSent(end)
			c.inputAck(&segment.Segment{Ack: ack}, c.mss())
		}
		shown.written.Store(uint32(end.Add(written)))
	}
}

func TestRecordIsValidAtAnyInstruction(t *testing.T) {
	if os.Getenv(writerEnv) != "" {
		writeUntilKilled(t)
	}
	page, err := os.Create(t.TempDir() + "/progress")
	require.NoError(t, err)
	defer page.Close()
	require.NoError(t, page.Truncate(int64(unsafe.Sizeof(progress{}))))
	shown := mapProgress(t, int(page.Fd()))
	writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$")
	writer.Env, writer.ExtraFiles, writer.Stderr = append(os.Environ(), writerEnv+"=1"), []*os.File{page}, os.Stderr
	output, err := writer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	descriptors := make([]int, 2)
	_, err = fmt.Fscan(bufio.NewReader(output), &descriptors[0], &descriptors[1])
	require.NoError(t, err)
	for i, theirs := range descriptors {
		descriptors[i], err = unix.Open(fmt.Sprintf("/proc/%d/fd/%d", writer.Process.Pid, theirs), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		require.NoError(t, err)
		defer unix.Close(descriptors[i])
	}

	ends := map[uint32]bool{}
	check := func() {
		stream := onlyStream(t, descriptors)
		start, end := segment.Seq(stream.Start), segment.Seq(stream.Start).Add(stream.Len)
		require.Zero(t, stream.Flags&connmem.Reset, "the queue makes sense")
		require.False(t, start.After(segment.Seq(shown.acked.Load())), "it starts within what the peer has")
		require.False(t, end.Before(segment.Seq(shown.written.Load())), "it has all that Write accepted")
		got := queueOf(t, stream)
		first := min(len(got), writerPeriod-int(start%writerPeriod))
		require.True(t, bytes.HasPrefix(noise()[start%writerPeriod:], got[:first]) && bytes.HasPrefix(noise(), got[first:]), "its bytes are right")
		ends[uint32(end)] = true
	}
	for began := time.Now(); time.Since(began) < *stopTime || len(ends) < 20; {
		require.NoError(t, writer.Process.Signal(unix.SIGSTOP))
		require.NoError(t, unix.Waitid(unix.P_PID, writer.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
		check()
		require.NoError(t, writer.Process.Signal(unix.SIGCONT))
		time.Sleep(20 * time.Microsecond)
		require.Less(t, time.Since(began), *stopTime+time.Minute, "the writer makes no progress")
	}
	require.NoError(t, writer.Process.Kill())
	require.ErrorContains(t, writer.Wait(), "killed")
	check()
	t.Logf("checked at %d different instants", len(ends))
}

func TestSendQueuesGiveTheirPagesBack(t *testing.T) {
	s := newStage(t, 1, false)
	l := s.startProgram(Config{})
	for range 200 {
		s.connect(l)
	}
	idle := s.memory.Resident()
	for i, f := range s.flows {
		f.write(min(500<<(i%10), 100_000), false)
	}
	assert.Greater(t, s.memory.Resident(), idle+4<<20)
	s.run(3 * buffer.TrimInterval)
	assert.Equal(t, idle, s.memory.Resident())
}

func TestAQueueThatFindsNoRoomEndsInAReset(t *testing.T) {
	for _, drains := range []bool{false, true} {
		s := newStage(t, 1, false)
		memory, err := connmem.NewSized(1 << 20)
		require.NoError(t, err)
		defer memory.Close()
		l := s.startProgram(Config{Memory: memory})
		fits, spills := s.connect(l), s.connect(l)
		fits.write(300_000, false)
		spills.write(100, false)
		spills.write(300_000, false)
		if drains {
			s.run(time.Second)
			require.Equal(t, spills.written, spills.read, "the program itself still sends it")
			spills.write(100, false)
		}
		s.finish()
		s.runToEnd()
		if s.requireWhole(fits); drains {
			s.requireWhole(spills)
		} else {
			s.requireReset(spills)
		}
	}
}

func TestABlobOnTheHeapIsCopiedToSharedMemory(t *testing.T) {
	s := newStage(t, 1, false)
	f := s.connect(s.startProgram(Config{}))
	var err error
	f.written, err = f.ours.WriteBlob(Blob{connmem.Blob{Bytes: streamAt(f.origin, 5000)}})
	require.NoError(t, err)
	s.finish()
	s.runToEnd()
	s.requireWhole(f)
}

func TestAResetThatWasOnlyStagedOutlivesTheProcess(t *testing.T) {
	s := newStage(t, 1, false)
	f := s.connect(s.startProgram(Config{}))
	f.ours.Abort()
	s.down.frames = nil
	s.finish()
	s.runToEnd()
	s.requireReset(f)
}

// A tailKeeper is a link that reads the tails of frames only when it is flushed.
type tailKeeper struct {
	Sink
	tails [][]byte
}

func (k *tailKeeper) StageHead(size int, tail []byte, _ nic.Offload) []byte {
	k.tails = append(k.tails, tail)
	return make([]byte, size)
}

func TestABlobLastsUntilItsFramesAreFlushed(t *testing.T) {
	s := newStage(t, 1, false)
	f := s.connect(s.startProgram(Config{}))
	link := &tailKeeper{Sink: &s.down}
	s.process.Attach(link, nic.Info{MAC: ourMAC, MTU: 1500, Checksum: true, Segmentation: true})
	var freed atomic.Bool
	collected := func() bool {
		runtime.GC()
		return freed.Load()
	}
	blob := NewBlob(streamAt(0, 10_000))
	blob.AfterFree(func() { freed.Store(true) })
	_, err := f.ours.WriteBlob(blob.Slice(0, 9000))
	require.NoError(t, err)
	assert.Never(t, collected, 20*time.Millisecond, time.Millisecond, "the queue has it")
	f.ours.Abort()
	assert.Never(t, collected, 20*time.Millisecond, time.Millisecond, "the link has it")
	require.Equal(t, [][]byte{streamAt(0, 9000)}, link.tails)
	s.process.Flushed()
	assert.Eventually(t, collected, time.Minute, time.Millisecond)
}

func TestASendQueueIsNotReusedUntilItsFramesAreFlushed(t *testing.T) {
	s := newStage(t, 1, false)
	listener := s.startProgram(Config{})
	first, second := s.connect(listener), s.connect(listener)
	link := &tailKeeper{Sink: &s.down}
	s.process.Attach(link, nic.Info{MAC: ourMAC, MTU: 1500, Checksum: true, Segmentation: true})
	_, err := first.ours.Write(streamAt(0, 9000))
	require.NoError(t, err)
	s.process.Output()
	first.ours.Abort()
	_, err = second.ours.Write(make([]byte, 9000))
	require.NoError(t, err)
	assert.Equal(t, [][]byte{streamAt(0, 9000)}, link.tails)
	second.ours.Abort()
	s.process.Flushed()
	assert.Zero(t, s.process.pool.InUse())
}
