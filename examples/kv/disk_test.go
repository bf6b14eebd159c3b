package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/resp"
	"github.com/duet/duet/examples/kv/internal/server"
	"github.com/duet/duet/examples/kv/internal/store"
	"github.com/duet/duet/examples/kv/internal/wal"
	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/faultdisk"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
)

var cuts = flag.Uint64("cuts", 100, "how many times the power is cut")

// smallLog compacts every few commits.
var smallLog = wal.Config{Always: true, Reserve: 64 << 10, Garbage: 64 << 10, Retry: 10 * time.Millisecond}

func newDrive(t *testing.T) *faultdisk.Disk {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	testenv.NeedPrograms(t, "mke2fs")
	name := filepath.Join(t.TempDir(), "kv.img")
	output, err := exec.Command("mke2fs", "-q", "-t", "ext4", "-b", "4096", name, "16M").CombinedOutput()
	require.NoError(t, err, "%s", output)
	image, err := os.ReadFile(name)
	require.NoError(t, err)
	return faultdisk.FromImage(image)
}

type mounted struct {
	volume *ext4.FS
	log    *wal.Log
	data   *store.Store
	tx     *store.Tx
}

func mount(t *testing.T, drive *faultdisk.Disk, config wal.Config) (m mounted) {
	var err error
	m.volume, err = ext4.Config{Volatile: true}.Open(drive)
	require.NoError(t, err)
	m.data = store.New(0)
	m.log, err = openLog(m.volume, config, m.data, false)
	require.NoError(t, err)
	m.tx = m.data.NewTx()
	return m
}

// drop closes what may have lost its drive.
func (m mounted) drop() {
	_, _ = m.log.Close(), m.volume.Close()
	m.data.Close()
}

const counters = 5

// count is one command that sets every counter.
func (m mounted) count(t *testing.T, n int) {
	m.tx.LockAll()
	defer m.tx.Done()
	for i := range counters {
		require.NoError(t, m.tx.Find([]byte{byte(i)}).Set(fmt.Appendf(nil, "%*d", n%7*200, n), store.Attributes{}))
	}
}

func (m mounted) counted(t *testing.T) (n int) {
	m.tx.LockAll()
	defer m.tx.Done()
	first := string(m.tx.Find([]byte{0}).Value())
	for i := range counters {
		require.Equal(t, first, string(m.tx.Find([]byte{byte(i)}).Value()), "a command is whole or absent")
	}
	n, _ = strconv.Atoi(strings.TrimSpace(first))
	return n
}

func TestPowerCutsLoseNothingDurable(t *testing.T) {
	drive, durable, written := newDrive(t), 0, 0
	for seed := range *cuts {
		r, m := rand.New(rand.NewPCG(seed, 0)), mount(t, drive, smallLog)
		found := m.counted(t)
		require.True(t, durable <= found && found <= written, "cut %d: %d is not within %d to %d", seed, found, durable, written)
		drive.CutAfter(r.IntN(150))
		for durable, written = found, found; ; durable = written {
			for range 1 + r.IntN(3) {
				written++
				m.count(t, written)
			}
			if m.log.Flush() != nil {
				break
			}
		}
		m.drop()
		drive = drive.Crash(seed)
	}
	m := mount(t, drive, smallLog)
	defer m.drop()
	snapshots, err := fs.Glob(m.volume, "kv/*.snapshot")
	require.NoError(t, err)
	assert.NotEmpty(t, snapshots, "compactions were among what was cut")
	t.Logf("%d cuts, %d commands, %v", *cuts, durable, snapshots)
}

func TestAVolumeWithNoFreeBlockIsRescuedByDeleting(t *testing.T) {
	m := mount(t, newDrive(t), smallLog)
	defer m.drop()
	write := func(i int) {
		require.NoError(t, m.tx.Find(fmt.Append(nil, i)).Set(make([]byte, 4000), store.Attributes{}))
		m.tx.Done()
		require.NoError(t, m.log.Flush())
	}
	for i := range 100 {
		write(i)
	}
	require.ErrorIs(t, m.volume.WriteFile("other", make([]byte, 16<<20), 0o600), syscall.ENOSPC)
	for i := 0; m.log.Refusal(false) == nil; i++ {
		write(i % 100)
	}
	assert.ErrorIs(t, m.log.Refusal(false), syscall.ENOSPC)
	require.Eventually(t, func() bool { return m.log.Refusal(true) == nil }, time.Minute, time.Millisecond)
	m.tx.Flush()
	m.tx.Done()
	require.Eventually(t, func() bool { return m.log.Refusal(false) == nil }, time.Minute, time.Millisecond)
	write(0)
}

func TestACommitIsOneWriteAndOneFlush(t *testing.T) {
	drive := newDrive(t)
	m := mount(t, drive, logConfig(true))
	defer m.drop()
	const commits = 100
	before := drive.Counts()
	for range commits {
		m.count(t, 0)
		require.NoError(t, m.log.Flush())
	}
	// The volume commits its journal now and then by the clock.
	assert.InDelta(t, commits, drive.Counts().Writes-before.Writes, commits/2)
	assert.InDelta(t, commits, drive.Counts().Flushes-before.Flushes, commits/2)
}

var outage = flag.Duration("outage", 4*time.Second, "how long the drive is away; 35s outlasts a device's timeout")

// TestTheServerOutlastsAnOutage runs the whole server on a drive that times out for a while.
func TestTheServerOutlastsAnOutage(t *testing.T) {
	drive := newDrive(t)
	m := mount(t, drive, logConfig(false))
	shared := &server.Server{Service: &protocol.Service{Store: m.data, Refusal: m.log.Refusal}, Log: m.log, Limits: server.DefaultLimits}
	stack, err := libos.New(libos.Config{Link: "local"})
	require.NoError(t, err)
	defer func() { assert.NoError(t, stack.Shutdown(context.Background())) }()
	socket, ready := filepath.Join(t.TempDir(), "kv"), make(chan struct{})
	listener := &gnetrun.Server{Stack: stack, Handler: &server.Handler{Server: shared, NewSession: resp.NewSession, Ready: func() { close(ready) }}}
	go func() { assert.NoError(t, listener.Run("unix://"+socket)) }()
	<-ready
	connect := func() (ask func(request string) string) {
		c, err := net.Dial("unix", socket)
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		require.NoError(t, c.SetDeadline(time.Now().Add(*outage+2*time.Minute)))
		replies := bufio.NewReader(c)
		return func(request string) string {
			_, _ = fmt.Fprintln(c, request)
			reply, _ := replies.ReadString('\n')
			return strings.TrimSpace(reply)
		}
	}
	writer, reader := connect(), connect()

	var away atomic.Bool
	away.Store(true)
	drive.SetHook(func(faultdisk.Op, int64, int) error {
		if away.Load() {
			time.Sleep(100 * time.Millisecond)
			return syscall.ETIMEDOUT
		}
		return nil
	})
	began, acknowledged := time.Now(), 0
	for ; !m.log.IsOverdue(); time.Sleep(100 * time.Millisecond) {
		require.Less(t, time.Since(began), time.Minute)
		reply := make(chan string, 1)
		go func() { reply <- writer(fmt.Sprint("SET ", acknowledged, " x")) }()
		select {
		case text := <-reply:
			require.Equal(t, "+OK", text)
			acknowledged++
		case <-time.After(time.Second): // it came just as the commit became overdue
			writer = connect()
		}
	}
	t.Logf("%d writes were acknowledged in the first %v", acknowledged, time.Since(began))
	late := make(chan string, 1)
	go func() { late <- writer("SET late x") }()
	time.Sleep(max(*outage-time.Since(began), 500*time.Millisecond))
	assert.Empty(t, late, "no write is acknowledged while a commit is overdue")
	assert.Equal(t, ":1", reader("EXISTS 0"), "reads go on")

	away.Store(false)
	require.Equal(t, "+OK", <-late)
	after := mount(t, drive.Crash(1), logConfig(false))
	defer after.drop()
	after.tx.LockAll()
	assert.True(t, after.tx.Find([]byte("late")).Exists())
	for i := range acknowledged {
		assert.True(t, after.tx.Find(fmt.Append(nil, i)).Exists(), i)
	}
	after.tx.Done()
	require.Eventually(t, func() bool { return !m.log.IsOverdue() }, time.Minute, time.Millisecond)
	require.NoError(t, listener.Stop(context.Background()))
	m.drop()
}
