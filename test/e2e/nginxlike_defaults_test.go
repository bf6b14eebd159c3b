//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// startNginx runs nginx with webNginxConfig, and more directives for its server.
func startNginx(t *testing.T, ns *testnet.Namespace, dir, directives string) {
	testenv.NeedPrograms(t, "nginx")
	config := filepath.Join(dir, "nginx.conf")
	putWebFile(t, config, strings.Replace(webNginxConfig, "root www;", "root www; "+directives, 1))
	spawn(t, ns, exec.Command("nginx", "-p", dir, "-c", config))
	awaitPort(t, ns, "127.0.0.1:8443")
}

func (p webPeer) get(t *testing.T, target string) webOutcome {
	return p.ask(t, webCase{method: "GET", target: target})
}

func TestNginxlikeProxiesPathsAsNginxDoes(t *testing.T) {
	ns, dir := webNamespace(t), webDir(t, map[string]string{"index.html": ""})
	upstream := &httptest.Server{
		Listener: testrig.In(t, ns, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:9000") }),
		Config:   &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) })},
	}
	upstream.Start()
	defer upstream.Close()
	startNginx(t, ns, dir, "location ^~ / { proxy_pass http://127.0.0.1:9000; }")
	startWeb(t, ns, "local", webConfig(t, dir, webHost+webProxy("/", "127.0.0.1:9000")))
	for _, target := range strings.Fields(`/queues/%2F/jobs /bucket/a//b /token/ab%2F%2Fcd%2B //a /a/./b/../c /%61%2f?x=%2F;y /a? /a|b{c}"%2F /café%2F /a/%2e%2e/.env`) {
		for _, peer := range []webPeer{{ns, "127.0.0.1:8080", false}, {ns, "127.0.0.1:80", false}, {ns, "127.0.0.1:8443", true}, {ns, "127.0.0.1:443", true}} {
			assert.Equal(t, target, peer.get(t, target).Body, peer.address)
		}
	}
}

func TestNginxlikeHidesDotfilesAndItsOwnFiles(t *testing.T) {
	ns, dir := webNamespace(t), webDir(t, map[string]string{".env": "secret", ".git/config": "secret", ".well-known/token": "public"})
	config := "access_log = 'log'\n" + strings.Replace(webHost, `"www"`, `"."`, 1) +
		"[[host]]\nlisten = ':81'\nroot = '.'\ndotfiles = true\n[[host]]\nlisten = ':82'\nroot = 'www'\n"
	startWeb(t, ns, "local", webConfig(t, dir, config))
	awaitPort(t, ns, "127.0.0.1:82")
	for port, statuses := range map[int]map[string]int{
		80: {"/site.key": 404, "/site.toml": 404, "/log": 404, "/site.pem": 200, "/www/.env": 404},
		81: {"/site.key": 404, "/site.toml": 404, "/log": 404, "/www/.env": 200, "/www/.git/config": 200},
		82: {"/.env": 404, "/.git/config": 404, "/.well-known/token": 200},
	} {
		for target, want := range statuses {
			assert.Equal(t, want, webPeer{ns, fmt.Sprint("127.0.0.1:", port), false}.get(t, target).Status, "%d %s", port, target)
		}
	}
}

func TestNginxlikeFollowsADeployAsNginxDoes(t *testing.T) {
	ns, dir := webNamespace(t), webDir(t, nil)
	t.Chdir(dir)
	putWebFile(t, "v1/index.html", "first")
	require.NoError(t, os.Symlink("v1", "www"))
	startNginx(t, ns, dir, "")
	startWeb(t, ns, "local", webConfig(t, dir, webHost+"[cache]\nrecheck = '50ms'"))
	bothAnswer := func(status int, body string) {
		time.Sleep(50 * time.Millisecond)
		for _, address := range []string{"127.0.0.1:8080", "127.0.0.1:80"} {
			got := webPeer{ns, address, false}.get(t, "/")
			assert.Equal(t, []any{status, body}, []any{got.Status, got.Body}, address)
		}
	}
	bothAnswer(200, "first")
	putWebFile(t, "v2/index.html", "second")
	require.NoError(t, errors.Join(os.Symlink("v2", "next"), os.Rename("next", "www"), os.RemoveAll("v1")))
	bothAnswer(200, "second")
	require.NoError(t, os.RemoveAll("v2"))
	bothAnswer(404, "")
	putWebFile(t, "v2/index.html", "rebuilt")
	bothAnswer(200, "rebuilt")
}

func TestNginxlikeFollowsAnImageThatIsWrittenTo(t *testing.T) {
	testenv.NeedPrograms(t, "mke2fs")
	ns, dir := webNamespace(t), t.TempDir()
	image, tree := filepath.Join(dir, "site.img"), filepath.Join(dir, "www")
	putWebFile(t, filepath.Join(tree, "index.html"), "old page")
	putWebFile(t, filepath.Join(tree, "large"), strings.Repeat("old data", 4*mib))
	require.NoError(t, os.Chtimes(filepath.Join(tree, "index.html"), time.Time{}, time.Unix(1e9, 0)))
	runTool(t, ns, "mke2fs", "-q", "-t", "ext4", "-d", tree, image, "48M")
	startWeb(t, ns, "local", webConfig(t, dir, "[cache]\nrecheck = '10ms'\n[[host]]\nlisten = ':80'\ndisk = 'file:site.img'\n"))
	peer := webPeer{ns, "127.0.0.1:80", false}
	require.Equal(t, "old page", peer.get(t, "/").Body)
	client := http.Client{Transport: &http.Transport{DisableCompression: true, Dial: func(network, address string) (net.Conn, error) {
		return testrig.In(t, ns, func() (net.Conn, error) { return net.Dial(network, address) }), nil
	}}}
	download, err := client.Get("http://127.0.0.1/large")
	require.NoError(t, err)
	defer download.Body.Close()

	// Only the files' contents change, so neither the superblock nor an inode tells of it.
	content, err := os.ReadFile(image)
	require.NoError(t, err)
	writer, err := os.OpenFile(image, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = writer.Write(bytes.ReplaceAll(content, []byte("old "), []byte("new ")))
	require.NoError(t, err)
	time.Sleep(20 * time.Millisecond)
	assert.Equal(t, http.StatusInternalServerError, peer.get(t, "/").Status, "the image may be half written")
	require.NoError(t, writer.Close())

	assert.Equal(t, "new page", peer.get(t, "/").Body)
	received, err := io.ReadAll(download.Body)
	assert.Error(t, err)
	assert.False(t, bytes.Contains(received, []byte("new")), "a download never mixes two images")
}

func TestNginxlikeReopensAReplacedImage(t *testing.T) {
	testenv.NeedPrograms(t, "mke2fs")
	ns, dir := webNamespace(t), t.TempDir()
	image := filepath.Join(dir, "site.img")
	build := func(text string) string {
		putWebFile(t, filepath.Join(dir, text, "index.html"), text)
		putWebFile(t, filepath.Join(dir, text, "large"), strings.Repeat(text, 4*mib))
		runTool(t, ns, "mke2fs", "-q", "-t", "ext4", "-d", filepath.Join(dir, text), image+text, "32M")
		return image + text
	}
	require.NoError(t, os.Rename(build("old"), image))
	server := startWeb(t, ns, "local", webConfig(t, dir, "[[host]]\nlisten = ':80'\ndisk = 'file:site.img'\n"))
	client := http.Client{Transport: &http.Transport{DisableCompression: true, Dial: func(network, address string) (net.Conn, error) {
		return testrig.In(t, ns, func() (net.Conn, error) { return net.Dial(network, address) }), nil
	}}}
	download, err := client.Get("http://127.0.0.1/large")
	require.NoError(t, err)
	defer download.Body.Close()

	peer := webPeer{ns, "127.0.0.1:80", false}
	require.NoError(t, os.Rename(build("new"), image))
	reloadWeb(t, server, "reloaded")
	assert.Equal(t, "new", peer.get(t, "/").Body)
	content, err := io.ReadAll(download.Body)
	require.NoError(t, err)
	assert.True(t, string(content) == strings.Repeat("old", 4*mib), "a download ends on the image that it began on")

	overwriting, err := os.ReadFile(build("3rd"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(image, overwriting, 0o644))
	reloadWeb(t, server, "reloaded")
	assert.Equal(t, "3rd", peer.get(t, "/").Body)
}
