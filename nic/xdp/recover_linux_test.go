package xdp

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
)

func streamFrame(number, size int) []byte {
	return nictest.StreamFrame(options.Addrs[0], number, size)
}

// echo sends one batch back.
func echo(t *testing.T, q *queue) (n int) {
	var batch [16]nic.Frame
	n, err := q.Receive(batch[:])
	require.NoError(t, err)
	for _, frame := range batch[:n] {
		for copy(q.Stage(len(frame.Data), nic.Offload{}), frame.Data) == 0 {
			flush(t, q)
		}
	}
	flush(t, q)
	return n
}

func flush(t *testing.T, q *queue) {
	_, err := q.Flush()
	require.NoError(t, err)
}

// requireEveryChunkOnce lets the queue come to rest, and finds each chunk in its place.
func requireEveryChunkOnce(t *testing.T, q *queue) {
	t.Helper()
	until(t, "the queue to come to rest", func() bool {
		for echo(t, q) > 0 {
		}
		q.reclaim()
		return q.completion.next == q.tx.next
	})
	layout := q.socket.layout
	var want []uint64
	for chunk := 0; chunk < layout.size(); chunk += layout.chunkSize {
		want = append(want, uint64(chunk))
	}
	require.EqualValues(t, layout.receiveChunks, q.fill.producer.Load()-q.rx.next)
	require.Equal(t, want[:layout.receiveChunks], slices.Sorted(slices.Values(q.fill.slots)))
	require.Equal(t, want[layout.receiveChunks:], slices.Sorted(slices.Values(q.free)))
}

func TestLastBatchComesAgainAfterADeath(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{MTU: nic.MaxMTU})
	h, wire := mustHold(t, on(nativeHook, rig.Server), options), nictest.PacketWire(t, rig.Client)
	frames := [][]byte{streamFrame(0, 9000), streamFrame(1, 9000)}
	next := func(l *resumed) []byte {
		var batch [1]nic.Frame
		until(t, "a frame", func() bool {
			n, err := l.queues[0].Receive(batch[:])
			require.NoError(t, err)
			return n == 1
		})
		return batch[0].Data
	}
	l := mustResume(t, h)
	for _, frame := range frames {
		require.NoError(t, wire.Inject(frame))
		require.Equal(t, frame, next(l))
	}
	l.abandon()

	l = mustResume(t, h)
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(l.queues[0].Descriptor()), Events: unix.POLLIN}}, 0)
	require.NoError(t, err)
	assert.Equal(t, 1, ready)
	assert.Equal(t, frames[1], next(l))
	requireEveryChunkOnce(t, l.queues[0])
}

func TestFlushedFramesWaitOutADeathAndADownInterface(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{MTU: nic.MaxMTU})
	h := mustHold(t, on(nativeHook, rig.Server), options)
	require.NoError(t, rig.SetUp(false))
	const deaths, chunksPerFrame = 10, 3
	for i := range deaths {
		l := mustResume(t, h)
		q := l.queues[0]
		require.Len(t, q.free, cap(q.free)-i*chunksPerFrame)
		copy(q.Stage(9000, nic.Offload{}), streamFrame(i, 9000))
		flush(t, q)
		for range deaths - i {
			clear(q.Stage(9000, nic.Offload{})) // never flushed
		}
		l.abandon()
	}
	require.NoError(t, rig.SetUp(true))
	wire := nictest.PacketWire(t, rig.Client)
	q := mustResume(t, h).queues[0]
	for i := range deaths {
		var frame []byte
		until(t, "a frame", func() bool {
			frame, _ = wire.Capture()
			return frame != nil
		})
		require.Equal(t, streamFrame(i, 9000), frame)
	}
	requireEveryChunkOnce(t, q)
}

func TestResumeRefusesCorruptRings(t *testing.T) {
	for name, corrupt := range map[string]func(*queue){
		"fill counter":       func(q *queue) { q.fill.producer.Add(1) },
		"rx entry":           func(q *queue) { q.rx.at(q.rx.producer.Add(1) - 1).Addr = 1 << 40 },
		"completion counter": func(q *queue) { q.completion.consumer.Add(1) },
		"completion entry":   func(q *queue) { *q.completion.at(q.completion.producer.Add(1) - 1) = 1 << 40 },
		"in flight":          func(q *queue) { q.inFlight.mark(q.free[0], q.tx.next-1) },
	} {
		t.Run(name, func(t *testing.T) {
			h := mustHold(t, on(nativeHook, testrig.Veth(t, testnet.VethOptions{}).Server), options)
			l := mustResume(t, h)
			corrupt(l.queues[0])
			l.abandon()
			nictest.RequireRefusal(t, unix.EBADMSG, "hold the link again", func() (nic.Link, error) { return Resume(h.Handover()) })
		})
	}
}

// runUntilKilled echoes frames. It also sends some of its own, with no number,
// so that it is seldom idle when it dies, even with the interface down.
func runUntilKilled(t *testing.T) {
	fmt.Println("started")
	l, err := Resume(nictest.Inherited(t))
	require.NoError(t, err)
	q := l.(*resumed).queues[0]
	const ownFrames = 1500 // few enough for the wire to hold, however late the kill
	for turn, end := 0, time.Now().Add(time.Minute); time.Now().Before(end); turn++ {
		if turn < ownFrames {
			clear(q.Stage(nic.HeaderLen+l.Info().MTU, nic.Offload{}))
		}
		echo(t, q)
	}
}

// startAndKill calls meanwhile between the runner's start and its death.
func startAndKill(t *testing.T, ns *testnet.Namespace, runner *exec.Cmd, meanwhile func()) {
	pipe, err := runner.StdoutPipe()
	require.NoError(t, err)
	testrig.Start(t, ns, runner)
	output := bufio.NewReader(pipe)
	for line := ""; line != "started\n"; {
		line, err = output.ReadString('\n')
		require.NoError(t, err)
	}
	meanwhile()
	require.NoError(t, runner.Process.Kill())
	complaints, _ := io.ReadAll(output)
	require.ErrorContains(t, runner.Wait(), "killed", "%s", complaints)
	require.Empty(t, string(complaints))
}

var kills = flag.Int("kills", 20, "runners that TestSIGKILLAtRandomMoments kills in each case")

func TestSIGKILLAtRandomMoments(t *testing.T) {
	const window = 128 // frames not yet echoed, few enough that no queue drops one
	for name, c := range map[string]struct {
		mtu  int
		flap bool
	}{"plain": {1500, false}, "multi_buffer": {nic.MaxMTU, false}, "down_and_up": {nic.MaxMTU, true}} {
		t.Run(name, func(t *testing.T) {
			if testrig.IsChild(t) {
				runUntilKilled(t)
				return
			}
			rig := testrig.Veth(t, testnet.VethOptions{MTU: c.mtu})
			h, wire := mustHold(t, on(nativeHook, rig.Server), options), nictest.PacketWire(t, rig.Client)
			newRunner := nictest.Runners(t, h.Handover())
			sent, unanswered := 0, map[int]bool{}
			collect := func() {
				for frame, _ := wire.Capture(); frame != nil; frame, _ = wire.Capture() {
					if number, ok := nictest.StreamNumber(frame); ok {
						delete(unanswered, number)
					} else {
						require.Equal(t, make([]byte, nic.HeaderLen+c.mtu), frame, "two frames have shared a chunk")
					}
				}
			}
			for kill := range *kills {
				if c.flap && kill%5 == 0 {
					require.NoError(t, rig.SetUp(kill%10 != 0))
					clear(unanswered)
				}
				startAndKill(t, rig.Server.Namespace, newRunner(), func() {
					for range rand.N(8) {
						for n := 0; n < 32 && len(unanswered) < window; n++ {
							require.NoError(t, wire.Inject(streamFrame(sent, 60+rand.N(c.mtu-60))))
							unanswered[sent] = true
							sent++
						}
						time.Sleep(rand.N(300 * time.Microsecond))
					}
					if kill == 0 { // on a busy machine all the others may die before they begin
						until(t, "a runner to send", func() bool { return h.link.queues[0].tx.producer.Load() != 0 })
					}
				})
				collect()
			}
			if c.flap {
				require.NoError(t, rig.SetUp(true))
			}
			q := mustResume(t, h).queues[0]
			require.NotZero(t, q.tx.next, "no runner got to send")
			until(t, "an echo of every frame", func() bool {
				echo(t, q)
				collect()
				return len(unanswered) == 0 || c.flap
			})
			requireEveryChunkOnce(t, q)
			t.Logf("%d chunks received, %d sent", q.rx.next, q.tx.next)
		})
	}
}
