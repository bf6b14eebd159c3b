//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

var databaseKills = flag.Int("database-kills", 5, "how often Pebble and nats-server get SIGKILL while they write to a volume")

// A mountedVolume is an image, and a path for it at which the kernel must never have anything.
type mountedVolume struct{ path, image string }

func (h host) withVolume(t *testing.T) (host, mountedVolume) {
	v := mountedVolume{filepath.Join(t.TempDir(), "data"), testdisk.Format(t, 1<<30, 4096)}
	h.env = append(h.env, "DUET_OUTLIVE=1", "DUET_MOUNT="+v.path+"=file:"+v.image)
	return h, v
}

// check needs a volume that was closed. It must hold the named file.
func (v mountedVolume) check(t *testing.T, name string) {
	t.Helper()
	assert.NoDirExists(t, v.path)
	testdisk.Check(t, v.image)
	testdisk.With(t, v.image, func(fsys *ext4.FS) {
		_, err := fsys.Stat(name)
		assert.NoError(t, err)
	})
}

func loopbackHost(t *testing.T) host {
	return host{ns: testrig.Namespace(t), build: duetBuild, env: []string{"DUET_LINK=kernel"}}
}

// killAfter kills a program at some time after the count of what it has acknowledged has grown.
func killAfter(t *testing.T, p *process, acknowledged func() int, before int) {
	t.Helper()
	wanted := before + 1 + rand.IntN(200)
	require.Eventually(t, func() bool { return !p.running() || acknowledged() >= wanted }, patience, time.Millisecond)
	require.True(t, p.running(), "it has ended by itself")
	p.kill()
}

func TestUnmodifiedPebbleKeepsWhatItAcknowledged(t *testing.T) {
	needLargePrograms(t)
	h, volume := loopbackHost(t).withVolume(t)
	keys := 0
	// Each run first reads every key. Its small memtable has it flush and compact all the time.
	start := func(mode string) *process {
		return spawn(t, h.ns, h.command(t.TempDir(), "pebble", "-dir", volume.path+"/db", "-mode", mode, "-keys", fmt.Sprint(keys), "-memtable=131072"))
	}
	for range *databaseKills {
		p := start("append")
		acknowledged := func() int { return keys + max(strings.Count(p.stdout.String(), "\n")-1, 0) }
		killAfter(t, p, acknowledged, keys)
		keys, p.cleared = acknowledged(), true
	}
	require.Zero(t, start("check").awaitExit(t))
	volume.check(t, "db/LOCK")
	t.Logf("%d keys were kept through %d kills", keys, *databaseKills)
}

// A jetStream is a client of nats-server that makes one request at a time.
type jetStream struct {
	net.Conn
	in *bufio.Reader
}

// A jetStreamReply has the fields of several kinds of reply.
type jetStreamReply struct {
	Error   *struct{ Description string }
	Seq     int
	State   struct{ Messages int }
	Message struct{ Data []byte }
}

func (js jetStream) request(subject, body string) (reply jetStreamReply, err error) {
	_ = js.SetDeadline(time.Now().Add(patience)) // the write reports a closed connection
	_, err = fmt.Fprintf(js, "PUB %s reply %d\r\n%s\r\n", subject, len(body), body)
	line := ""
	for err == nil && !strings.HasPrefix(line, "MSG ") {
		line, err = js.in.ReadString('\n')
	}
	if err != nil {
		return reply, err
	}
	size, _ := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]))
	if err = json.NewDecoder(io.LimitReader(js.in, int64(size))).Decode(&reply); err == nil && reply.Error != nil {
		err = fmt.Errorf("%s: %s", subject, reply.Error.Description)
	}
	return reply, err
}

func (js jetStream) mustRequest(t *testing.T, subject, body string) jetStreamReply {
	t.Helper()
	reply, err := js.request(subject, body)
	require.NoError(t, err)
	return reply
}

func streamMessage(number int) string { return strings.Repeat(fmt.Sprint(number, " "), 1+number%300) }

func (js jetStream) requireMessages(t *testing.T, first, last int) {
	t.Helper()
	for number := first; number <= last; number++ {
		reply := js.mustRequest(t, "$JS.API.STREAM.MSG.GET.S", fmt.Sprintf(`{"seq":%d}`, number))
		require.Equal(t, streamMessage(number), string(reply.Message.Data))
	}
}

func startJetStream(t *testing.T, h host, dir string) (*process, jetStream) {
	p := h.start(t, t.TempDir(), "Server is ready", "nats-server", "--addr", "127.0.0.1", "--jetstream", "--store_dir", dir)
	conn, err := h.dial("127.0.0.1:4222")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, "CONNECT {\"verbose\":false}\r\nSUB reply 1\r\n")
	require.NoError(t, err)
	return p, jetStream{conn, bufio.NewReader(conn)}
}

// JetStream acknowledges a message once it has written it, and syncs only every two minutes.
func TestUnmodifiedJetStreamKeepsWhatItAcknowledged(t *testing.T) {
	needLargePrograms(t)
	h, volume := loopbackHost(t).withVolume(t)
	p, js := startJetStream(t, h, volume.path)
	js.mustRequest(t, "$JS.API.STREAM.CREATE.S", `{"name":"S","subjects":["s"],"storage":"file"}`)
	stored := 0
	for range *databaseKills {
		var acknowledged atomic.Int64
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			for number := stored + 1; ; number++ {
				reply, err := js.request("s", streamMessage(number))
				if err != nil || !assert.Equal(t, number, reply.Seq) {
					return
				}
				acknowledged.Store(int64(number))
			}
		}()
		killAfter(t, p, func() int { return int(acknowledged.Load()) }, stored)
		<-ended
		p.cleared = true

		p, js = startJetStream(t, h, volume.path)
		before := stored
		stored = js.mustRequest(t, "$JS.API.STREAM.INFO.S", "").State.Messages
		require.GreaterOrEqual(t, stored, int(acknowledged.Load()), "the messages in the stream")
		js.requireMessages(t, before+1, stored)
	}
	js.requireMessages(t, 1, stored)
	p.stopWith(t, syscall.SIGINT)
	volume.check(t, "jetstream/$G/streams/S/msgs/1.blk")
	t.Logf("%d messages were kept through %d kills", stored, *databaseKills)
}

func TestUnmodifiedCaddyServesFromAVolume(t *testing.T) {
	needLargePrograms(t)
	s := xdpSite(t, 1)
	h, volume := s.hosts[0].withVolume(t)
	testdisk.With(t, volume.image, func(fsys *ext4.FS) {
		require.NoError(t, fsys.MkdirAll("www/docs", 0o755))
		require.NoError(t, fsys.WriteFile("www/index.html", []byte(greeting), 0o644))
		require.NoError(t, fsys.WriteFile("www/docs/large.txt", []byte(largePage), 0o644))
	})
	p := h.start(t, t.TempDir(), "Caddy serving static files", "caddy", "file-server", "--browse", "--root", volume.path+"/www")
	get := func(path string, args ...string) string {
		return curl(t, s.client.ns, append(args, "http://"+h.at(80)+path)...)
	}
	assert.Equal(t, greeting, get("/"))
	assert.True(t, get("/docs/large.txt") == largePage)
	assert.Equal(t, largePage[1000:100_000], get("/docs/large.txt", "--range", "1000-99999"))
	assert.Contains(t, get("/docs/"), "large.txt")
	h.requireCarried(t, p, 0, len(largePage))
	p.stopWith(t, syscall.SIGTERM)
	volume.check(t, "www/index.html")
}
