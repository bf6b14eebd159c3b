//go:build linux

package e2e

import (
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

func TestNginxlikeServesFromAVolume(t *testing.T) {
	testenv.NeedPrograms(t, "mke2fs")
	r := newRig(t, tapLink, testnet.VethOptions{})
	large, err := io.ReadAll(randomBytes(9 * mib)) // too large for the cache
	require.NoError(t, err)
	dir := webDir(t, map[string]string{"private": "private", "site/index.html": "home", "site/large": string(large), "site/dir/a b": "spaced"})
	tree, image := filepath.Join(dir, "www"), filepath.Join(dir, "site.img")
	for name, target := range map[string]string{"alias": "dir/../index.html", "relative": "../private", "absolute": "/private", "up": "..", "loop": "loop"} {
		require.NoError(t, os.Symlink(target, filepath.Join(tree, "site", name)))
	}
	require.NoError(t, syscall.Mkfifo(filepath.Join(tree, "site", "fifo"), 0o644))
	runTool(t, r.client.Namespace, "mke2fs", "-q", "-t", "ext4", "-d", tree, image, "24M")
	require.NoError(t, os.RemoveAll(tree))
	checksum := func() [sha256.Size]byte {
		content, err := os.ReadFile(image)
		require.NoError(t, err)
		return sha256.Sum256(content)
	}
	before := checksum()

	server := r.startWeb(t, "--config", webConfig(t, dir, "[[host]]\nlisten = ':80'\ndisk = 'file:site.img'\nroot = '/site'\nlistings = true\n"))
	ask := func(path string) (int, string) {
		status, body, err := askOn(r.dial(t, "tcp", webAddr), path)
		require.NoError(t, err)
		return status, body
	}
	for path, want := range map[string]string{"/": "home", "/alias": "home", "/dir/a%20b": "spaced", "/large": string(large)} {
		_, body := ask(path)
		assert.True(t, body == want, path)
	}
	for path, want := range map[string]int{
		"/relative": 403, "/absolute": 403, "/up/private": 403, "/up/": 403, "/loop": 403, "/fifo": 403,
		"/../private": 400, "/private": 404, "/index.html/": 404, "/%FF": 404, "/dir": 301,
	} {
		status, _ := ask(path)
		assert.Equal(t, want, status, path)
	}
	reloadWeb(t, server, "reloaded")
	_, listing := ask("/dir/")
	assert.Contains(t, listing, `<a href="a%20b">a b</a>`)
	server.stopWith(t, syscall.SIGTERM)

	flagged := newRig(t, xdpLink, testnet.VethOptions{})
	server = flagged.startWeb(t, "--listen", ":80", "--disk", "file:"+image)
	for path, want := range map[string]string{"/private": "private", "/site/relative": "private", "/site/": "home"} {
		assert.Equal(t, want, pageOn(t, flagged.dial(t, "tcp", webAddr), path))
	}
	server.stopWith(t, syscall.SIGTERM)
	assert.Equal(t, before, checksum(), "the volume is only read")

	blank := filepath.Join(dir, "blank.img")
	putWebFile(t, blank, strings.Repeat("\x00", mib))
	for cause, args := range map[string][]string{
		"mke2fs":                  {"--disk", "file:" + blank},
		"directory on the volume": {"--disk", "file:" + image, "--root", "/absent"},
	} {
		p := spawn(t, r.server.Namespace, command([]string{"DUET_LINK=kernel", "DUET_DIR=" + t.TempDir()}, "nginxlike", args...))
		assert.Equal(t, 1, p.awaitExit(t))
		assert.Regexp(t, "^nginxlike: .*; .*"+cause+".*\n$", p.stderr.String())
	}
}
