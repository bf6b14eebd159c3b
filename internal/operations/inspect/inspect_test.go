package inspect

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"iter"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/testkit/testenv"
)

const (
	timeout = 30 * time.Second
	escape  = "\x1b[2J"
)

// A fake records one frame as soon as it is tapped.
type fake struct{ name string }

func (f fake) Report() Report {
	return Report{Name: f.name, Link: escape, Mode: escape, Ports: []string{escape}, Stats: Stats{Drops: map[string]uint64{escape: 1}}}
}

func (fake) Sockets() (iter.Seq[[]Socket], error) {
	zoned := netip.AddrPortFrom(netip.MustParseAddr("fe80::1%"+escape), 1)
	return slices.Values([][]Socket{{{Proto: escape, State: escape, Local: zoned}}, {{Proto: "udp"}}}), nil
}

func (fake) Tap(r *capture.Recorder) (func(), error) {
	r.Record([]byte("frame"), nil, 0)
	return func() {}, nil
}

func newDir(t *testing.T) string {
	dir, remove := testenv.OwnDir()
	t.Cleanup(remove)
	return dir
}

func serve(t *testing.T, dir, name string) *Server {
	s, err := Serve(dir, name, fake{Printable(name)})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func filesIn(t *testing.T, dir string) []fs.DirEntry {
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	return files
}

func TestAnyNameStaysInTheFolderAndIsFound(t *testing.T) {
	dir := newDir(t)
	names := []string{"web", "../web", "/", ".", "a.b", "a_b", "-x", "名前", "x" + escape, "\xff1", strings.Repeat("n", 300), strings.Repeat("n", 20)}
	for _, name := range names {
		serve(t, dir, name)
	}
	files := filesIn(t, dir)
	require.Len(t, files, len(names))
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		assert.Equal(t, fs.ModeSocket|0o600, info.Mode())
	}
	for _, name := range names {
		target, err := Choose(t.Context(), dir, name)
		require.NoError(t, err, name)
		report, err := target.Report(t.Context())
		require.NoError(t, err)
		assert.Equal(t, Printable(name), report.Name)
	}
}

func TestStacksThatShareANameOrAProcessHaveIDs(t *testing.T) {
	dir, pid := newDir(t), strconv.Itoa(os.Getpid())
	serve(t, dir, "web")
	second := serve(t, dir, "web")
	for _, target := range Find(dir) {
		for _, vague := range []string{"web", pid} {
			_, err := Choose(t.Context(), dir, vague)
			assert.ErrorContains(t, err, target.ID)
		}
		chosen, err := Choose(t.Context(), dir, target.ID)
		require.NoError(t, err)
		assert.Equal(t, target, chosen)
	}
	second.Close()
	assert.Len(t, filesIn(t, dir), 1)
	_, err := Choose(t.Context(), dir, pid)
	assert.NoError(t, err)
}

func TestANameDoesNotHideAnothersID(t *testing.T) {
	dir := newDir(t)
	serve(t, dir, "web")
	web := Find(dir)[0]
	serve(t, dir, web.ID)
	chosen, err := Choose(t.Context(), dir, web.ID)
	require.NoError(t, err)
	assert.Equal(t, web, chosen)
}

func TestOnlyStaleSocketsAreRemoved(t *testing.T) {
	dir := newDir(t)
	leaveStale := func() string {
		listener, path, err := listen(dir, "killed")
		require.NoError(t, err)
		require.NoError(t, listener.Close())
		return path
	}
	file, symlink := filepath.Join(dir, "file.00000000.ctl"), filepath.Join(dir, "link.00000000.ctl")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	stale := leaveStale()
	require.NoError(t, os.Symlink(serve(t, dir, "web").path, symlink))
	assert.NoFileExists(t, stale)

	stale = leaveStale()
	assert.Len(t, findIn(nil, []string{dir}), 1)
	assert.FileExists(t, stale, "in another user's folder")
	assert.Len(t, Find(dir), 1)
	assert.NoFileExists(t, stale)
	assert.Len(t, filesIn(t, dir), 3)
}

func TestARemovedSocketIsPutBack(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "run")
	s := serve(t, dir, "web")
	require.NoError(t, os.RemoveAll(dir))
	require.Eventually(t, func() bool { return len(Find(dir)) == 1 }, timeout, 20*time.Millisecond)
	report, err := Find(dir)[0].Report(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "web", report.Name)
	s.Close()
	assert.Empty(t, filesIn(t, dir))
}

func TestAnUnusableFolderIsAnError(t *testing.T) {
	dir := newDir(t)
	_, err := Serve(filepath.Join(serve(t, dir, "web").path, "x"), "web", fake{})
	assert.ErrorContains(t, err, dir)
}

func TestAProgramCannotSteerTheTerminal(t *testing.T) {
	dir := newDir(t)
	serve(t, dir, "web")
	target := Find(dir)[0]
	report, err := target.Report(t.Context())
	require.NoError(t, err)
	assert.Equal(t, Report{Name: "web", Link: "?[2J", Mode: "?[2J", Addrs: []netip.Prefix{}, Ports: []string{"?[2J"}, Stats: Stats{Drops: map[string]uint64{"?[2J": 1}}}, report)
	var sockets []Socket
	require.NoError(t, target.Sockets(func(list []Socket) error {
		sockets = append(sockets, list...)
		return nil
	}))
	assert.Equal(t, []Socket{{Proto: "?[2J", State: "?[2J", Local: netip.AddrPortFrom(netip.MustParseAddr("fe80::1%?[2J"), 1)}, {Proto: "udp"}}, sockets)
}

func TestASocketServedByAnotherUserIsNotAsked(t *testing.T) {
	dir := newDir(t)
	serve(t, dir, "web")
	target := Find(dir)[0]
	target.UID++
	_, err := target.Report(t.Context())
	assert.ErrorContains(t, err, "is served by user")
}

func TestWhoIsAdmitted(t *testing.T) {
	s := serve(t, newDir(t), "web")
	assert.True(t, s.admits(0))
	assert.True(t, s.admits(os.Geteuid()))
	assert.False(t, s.admits(os.Geteuid()+1))
}

func TestBadRequestsAreRefused(t *testing.T) {
	s := serve(t, newDir(t), "web")
	for request, want := range map[string]string{
		"r\xff\xff\xff\xff": "over the limit", "?\x00\x00\x00\x00": "does not know", "c\x00\x00\x00\x01[": "malformed", "r\x00": "EOF",
	} {
		c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: s.path})
		require.NoError(t, err)
		_, err = io.WriteString(c, request)
		require.NoError(t, err)
		require.NoError(t, c.CloseWrite())
		_, _, err = (&messageConn{UnixConn: c}).reply(maxReport)
		assert.ErrorContains(t, err, want)
		require.NoError(t, c.Close())
	}
}

func TestSilentCallersAreBoundedAndDoNotHoldUpClose(t *testing.T) {
	s := serve(t, newDir(t), "web")
	for range 2 * maxCallers {
		c, err := net.Dial("unix", s.path)
		require.NoError(t, err)
		defer c.Close()
	}
	require.Eventually(t, func() bool { return len(s.callers) == maxCallers }, timeout, time.Millisecond)
	s.Close()
	assert.Empty(t, s.callers)
}

func TestCapturesAreBoundedAndEndWhole(t *testing.T) {
	dir := newDir(t)
	s := serve(t, dir, "web")
	target := Find(dir)[0]
	start := func(ctx context.Context, options capture.Options) (wait func()) {
		begun, done := make(chan struct{}), make(chan error, 1)
		var batches [][]byte
		go func() {
			_, err := target.Capture(ctx, options, func(batch []byte) error {
				if batches = append(batches, slices.Clone(batch)); len(batches) == 1 {
					close(begun)
				}
				return nil
			})
			done <- err
		}()
		select {
		case <-begun:
		case <-time.After(timeout):
			require.FailNow(t, "the capture has not begun")
		}
		return func() {
			require.NoError(t, <-done)
			assert.Equal(t, 1, bytes.Count(slices.Concat(batches...), []byte("frame")))
		}
	}
	start(t.Context(), capture.Options{Count: 1})()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var waits []func()
	for range maxCaptures {
		waits = append(waits, start(ctx, capture.Options{}))
	}
	_, err := target.Capture(t.Context(), capture.Options{}, nil)
	assert.ErrorContains(t, err, "4 captures running")
	cancel()
	for _, wait := range waits {
		wait()
	}

	last := start(t.Context(), capture.Options{})
	s.Close()
	last()
}

func FuzzMessage(f *testing.F) {
	f.Add([]byte(".\x00\x00\x00\x11{\"name\":\"\\u001b\"}"))
	f.Add([]byte("r\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, body, _ := readMessage(bytes.NewReader(stream), nil, maxRequest)
		assert.LessOrEqual(t, len(body), maxRequest)
		report, _ := decode[Report](body)
		report.sanitize()
		assert.NotContains(t, report.Name+report.Link+report.Mode, "\x1b")
	})
}
