package kv

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

var kills = flag.Int("kills", 4, "how many times kv is killed under load")

func newVolume(t *testing.T, size string) (image string) {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	image = filepath.Join(t.TempDir(), "kv.img")
	tool(t, nil, "mke2fs", "-q", "-t", "ext4", image, size)
	return image
}

func integer(t *testing.T, reply string) int64 {
	fields := strings.Fields(reply)
	n, err := strconv.ParseInt(strings.TrimLeft(fields[len(fields)-1], ":"), 10, 64)
	require.NoError(t, err, reply)
	return n
}

// A worker counts in two keys at once, and reads its neighbour's count.
type worker struct {
	id          int
	acked, seen int64
}

// run goes on until the connection breaks.
func (w *worker) run(t *testing.T, address string, workers int, commits *atomic.Int64) {
	c, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer c.Close()
	lines := bufio.NewScanner(c)
	for {
		next := strconv.FormatInt(w.acked+1, 10)
		filler := strings.Repeat("x", int(w.acked%8)*4000) // so that the log is compacted now and then
		request := encode("MSET", fmt.Sprint("a", w.id), next, fmt.Sprint("filler", w.id), filler, fmt.Sprint("b", w.id), next)
		if _, err := io.WriteString(c, request); err != nil || !lines.Scan() || !assert.Equal(t, "+OK", lines.Text()) {
			return
		}
		w.acked++
		commits.Add(1)
		if _, err := io.WriteString(c, encode("GET", fmt.Sprint("a", (w.id+1)%workers))); err != nil || !lines.Scan() || !lines.Scan() {
			return
		}
		w.seen, _ = strconv.ParseInt(lines.Text(), 10, 64)
	}
}

func TestKillsLoseNoAcknowledgedWrite(t *testing.T) {
	image, r := newVolume(t, "128M"), rand.New(rand.NewPCG(1, 0))
	workers := make([]worker, 16)
	var commits atomic.Int64
	for round := 0; round <= *kills && !t.Failed(); round++ {
		t.Run(fmt.Sprint("round ", round), func(t *testing.T) {
			kv := startKV(t, links[round%2], "--disk", "file:"+image, "--sync", "always")
			c := dial(t, kv.resp())
			for i := range workers {
				if round == 0 {
					c.do("MSET", fmt.Sprint("a", i), "0", fmt.Sprint("b", i), "0")
				}
				w, reader := &workers[i], &workers[(i+len(workers)-1)%len(workers)]
				count := integer(t, c.do("GET", fmt.Sprint("a", i)))
				require.Contains(t, []int64{w.acked, w.acked + 1}, count, "an acknowledged write")
				require.GreaterOrEqual(t, count, reader.seen, "a value that was read")
				require.Equal(t, count, integer(t, c.do("GET", fmt.Sprint("b", i))), "the other half of MSET")
				w.id, w.acked = i, count
			}
			if round == *kills {
				require.Zero(t, kv.signal(t, syscall.SIGTERM), "%s", &kv.output)
				return
			}
			goal := commits.Load() + 1 + r.Int64N(500)
			var running sync.WaitGroup
			defer running.Wait()
			defer kv.signal(t, syscall.SIGKILL)
			for i := range workers {
				running.Go(func() { workers[i].run(t, kv.resp(), len(workers), &commits) })
			}
			require.Eventually(t, func() bool { return commits.Load() >= goal }, 3*patience, time.Millisecond, "%s", &kv.output)
		})
	}
	t.Logf("%d kills, %d acknowledged writes; the folder has %s", *kills, commits.Load(), tool(t, nil, "debugfs", "-R", "ls kv", image))
	tool(t, nil, "e2fsck", "-fn", image)
}

func TestAStopKeepsWhatSyncSecondAcknowledged(t *testing.T) {
	disk := "file:" + newVolume(t, "64M")
	kv := startKV(t, "local", "--disk", disk)
	fill(dial(t, kv.resp()), 30000, 128)
	dial(t, kv.memcache()).text("set a 7 2100000000 1\r\nx")
	require.Zero(t, kv.signal(t, syscall.SIGTERM), "%s", &kv.output)

	kv = startKV(t, "local", "--disk", disk)
	assert.Equal(t, ":30001\r\n", dial(t, kv.resp()).do("DBSIZE"))
	assert.Equal(t, ":2100000000\r\n", dial(t, kv.resp()).do("EXPIRETIME", "a"))
	assert.Equal(t, "VALUE a 7 1\r\nx\r\nEND\r\n", dial(t, kv.memcache()).text("get a"))
}

func TestALowerMaxMemoryDeletesNothingUnasked(t *testing.T) {
	disk := "file:" + newVolume(t, "128M")
	count := func(args ...string) int64 {
		kv := startKV(t, "kernel", append(args, "--disk", disk)...)
		defer func() { require.Zero(t, kv.signal(t, syscall.SIGTERM), "%s", &kv.output) }()
		c := dial(t, kv.resp())
		c.do("SELECT", "5")
		return integer(t, c.do("DBSIZE"))
	}
	kv := startKV(t, "kernel", "--disk", disk, "--max-memory", "12MB")
	c := dial(t, kv.resp())
	c.do("SELECT", "5")
	fill(c, 100000, 128)
	stored := integer(t, c.do("DBSIZE"))
	require.Less(t, stored, int64(100000), "the store is full")
	require.Zero(t, kv.signal(t, syscall.SIGTERM), "%s", &kv.output)

	refused := command(t, "kernel", "--resp", host+":"+reservePort(t), "--disk", disk, "--max-memory", "4MB")
	defer time.AfterFunc(patience, func() { _ = refused.Process.Kill() }).Stop()
	output, _ := refused.CombinedOutput()
	assert.Equal(t, 1, refused.ProcessState.ExitCode())
	assert.Contains(t, string(output), "--evict-at-start")
	for _, limit := range []string{"12MB", "12MB", "4GB", "0"} {
		assert.Equal(t, stored, count("--max-memory", limit), limit)
	}
	left := count("--max-memory", "4MB", "--evict-at-start")
	assert.InDelta(t, stored/3, left, float64(stored)/10)
	assert.Equal(t, left, count("--max-memory", "4MB"))
}

var outage = flag.Duration("outage", 0, "how long the device is away, with its default timeout of 30 s; 0 is a short form")

func TestKVResumesWhenItsDeviceIsBack(t *testing.T) {
	testenv.NeedPrograms(t, "qemu-storage-daemon")
	image, socket := newVolume(t, "64M"), filepath.Join(t.TempDir(), "blk")
	startBackEnd := func() *process {
		_ = os.Remove(socket)
		return launch(t, exec.Command("qemu-storage-daemon", "--blockdev", "driver=file,node-name=disk,filename="+image,
			"--export", "type=vhost-user-blk,id=e,node-name=disk,writable=on,addr.type=unix,addr.path="+socket,
		), func(*process) bool { _, err := os.Stat(socket); return err == nil })
	}
	url := "vhost-user:" + socket
	if *outage == 0 {
		url += "?timeout=2s"
	}
	backEnd := startBackEnd()
	kv := startKV(t, "local", "--disk", url)
	c := dial(t, kv.resp())
	backEnd.signal(t, syscall.SIGKILL)

	began, acknowledged := time.Now(), int64(0)
	for ; ; time.Sleep(100 * time.Millisecond) {
		c.send(encode("INCR", "n"))
		require.NoError(t, c.SetReadDeadline(time.Now().Add(2*time.Second)))
		if _, err := c.r.Peek(1); err != nil && strings.Contains(kv.output.String(), "a commit is overdue") {
			break
		}
		require.NoError(t, c.SetReadDeadline(time.Now().Add(patience)))
		acknowledged = integer(t, c.reply())
		require.Less(t, acknowledged, int64(100), "kv goes on acknowledging")
	}
	time.Sleep(*outage - time.Since(began))
	assert.Equal(t, acknowledged+1, integer(t, dial(t, kv.resp()).do("GET", "n")), "reads go on")
	t.Logf("away for %v, with %d writes acknowledged", time.Since(began), acknowledged)

	startBackEnd()
	require.NoError(t, c.SetReadDeadline(time.Now().Add(patience)))
	require.Equal(t, acknowledged+1, integer(t, c.reply()))
	kv.signal(t, syscall.SIGKILL)
	assert.Equal(t, acknowledged+1, integer(t, dial(t, startKV(t, "local", "--disk", "vhost-user:"+socket).resp()).do("GET", "n")))
}

func TestAFullVolumeRefusesWritersAndRecovers(t *testing.T) {
	for _, sync := range []string{"always", "second"} {
		t.Run(sync, func(t *testing.T) {
			image, value := newVolume(t, "32M"), strings.Repeat("x", 100000)
			kv := startKV(t, "kernel", "--disk", "file:"+image, "--sync", sync)
			c, stored := dial(t, kv.resp()), int64(0)
			assert.Contains(t, c.do("SET", "huge", strings.Repeat(value, 400)), "no space left")
			reply := c.do("SET", "0", value)
			for ; reply == "+OK\r\n"; reply = c.do("SET", fmt.Sprint(stored), value) {
				stored++
			}
			assert.Contains(t, reply, "no space left")
			assert.Equal(t, ":100000\r\n", c.do("STRLEN", "0"))
			require.Zero(t, kv.signal(t, syscall.SIGTERM), "%s", &kv.output)

			kv = startKV(t, "kernel", "--disk", "file:"+image, "--sync", sync)
			c = dial(t, kv.resp())
			assert.Equal(t, stored, integer(t, c.do("DBSIZE")))
			t.Logf("32 MiB took %d values of 100 kB", stored)
			for _, command := range [][]string{{"FLUSHALL"}, {"SET", "a", value}} {
				for deadline := time.Now().Add(patience); c.do(command...) != "+OK\r\n"; time.Sleep(10 * time.Millisecond) {
					require.True(t, time.Now().Before(deadline), "%s", &kv.output)
				}
			}
			require.Zero(t, kv.signal(t, syscall.SIGTERM), "%s", &kv.output)
			tool(t, nil, "e2fsck", "-fn", image)
		})
	}
}
