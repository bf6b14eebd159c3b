//go:build linux

package e2e

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// readmePages says where each server that the README starts must answer, by a part of its line.
var readmePages = map[string]struct {
	url, body string
	local     bool
}{
	"127.0.0.1:8080":   {"http://127.0.0.1:8080/", "Hello, world\n", true},
	"xdp:eth1":         {"http://198.18.0.2:8080/", "Hello from Duet\n", false},
	"host ./server":    {"http://198.18.2.2:8080/", "Hello from Duet\n", false},
	"kernel ./server":  {"http://127.0.0.1:8080/", "Hello from Duet\n", true},
	"host ./app":       {"http://198.18.2.2:8080/", "unmodified", false},
	"kernel ./app":     {"http://127.0.0.1:8080/", "unmodified", true},
	"DUET_LINK=shared": {"http://198.18.1.2:8081/", "Hello, world\n", false},
	"--disk":           {"http://127.0.0.1:8082/", "hello\n", true},
}

// readmeApp stands for the program that the README's reader already has.
const readmeApp = `package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"os/signal"
	"syscall"
)

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "unmodified") })
	go func() { log.Fatal(http.ListenAndServe(":8080", nil)) }()
	<-ctx.Done()
}
`

func readmeBlocks(t *testing.T, language string) (blocks []string) {
	readme, err := os.ReadFile(filepath.Join(moduleRoot, "README.md"))
	require.NoError(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(readme, -1) {
		blocks = append(blocks, string(match[1]))
	}
	require.NotEmpty(t, blocks)
	return blocks
}

// The README's make targets are only looked up: one is this very test, and the demos need idle cores.
func TestReadmeCommands(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "curl", "make", "mke2fs")
	host, client := readmeNetwork(t)
	dir := publicDir(t)
	require.NoError(t, os.Symlink(binDir, filepath.Join(dir, "bin")))
	buildReadmeServer(t, dir)

	served := 0
	for _, block := range readmeBlocks(t, "sh") {
		var running []*process
		for line := range strings.Lines(block) {
			line, _, _ = strings.Cut(strings.TrimPrefix(line, "sudo "), " #")
			line, background := strings.CutSuffix(strings.TrimSpace(line), "&")
			if target, isMake := strings.CutPrefix(line, "make "); isMake {
				line = "cd " + testrig.In(t, host, os.Getwd) + "/" + moduleRoot + " && make help | grep '^make " + target + " '"
			} else if background {
				line = "exec env " + line
			}
			cmd := exec.Command("sh", "-c", line)
			cmd.Dir, cmd.Env = dir, []string{"DUET_DIR=" + dir, "PATH=" + os.Getenv("PATH")}
			if strings.HasPrefix(line, "duet go ") { // It needs Go's caches and settings, and may take minutes.
				cmd.Env = append(os.Environ(), "PATH="+binDir+":"+os.Getenv("PATH"), "GOPROXY=off", "GOFLAGS=-trimpath -buildvcs=false")
				output, err := cmd.CombinedOutput()
				require.NoError(t, err, "%s", output)
				continue
			}
			p := spawn(t, host, cmd)
			if !background {
				require.Zero(t, p.awaitExit(t), line)
				continue
			}
			if strings.Contains(line, "duet netd") {
				p.awaitLog(t, "netd is ready")
			}
			for part, page := range readmePages {
				if strings.Contains(line, part) {
					requirePage(t, map[bool]*testnet.Namespace{true: host, false: client}[page.local], page.url, page.body)
					served++
				}
			}
			if strings.Contains(line, "host ./app") { // The kernel would answer on that address too.
				status, err := host.Run(command([]string{"DUET_DIR=" + dir}, "duet", "status", "--json", "--interval", "0"))
				require.NoError(t, err, status)
				require.Regexp(t, `"sent_frames": *[1-9]`, status)
			}
			if strings.Contains(line, "./server") || strings.Contains(line, "./app") { // these lines are alternatives
				p.stopWith(t, syscall.SIGTERM)
			} else {
				running = append(running, p)
			}
		}
		for _, p := range slices.Backward(running) {
			p.stopWith(t, syscall.SIGTERM)
		}
	}
	require.Equal(t, len(readmePages), served)
}

func requirePage(t *testing.T, from *testnet.Namespace, url, body string) {
	t.Helper()
	require.Eventually(t, func() bool {
		got, _ := from.Run(exec.Command("curl", "-s", "--noproxy", "*", "--max-time", "2", url))
		return got == body
	}, patience, pollStep, url)
}

// readmeNetwork gives a host the three interfaces that the README names, each leading to the client.
func readmeNetwork(t *testing.T) (host, client *testnet.Namespace) {
	host, client = testrig.Namespace(t), testrig.Namespace(t)
	for name, addr := range map[string]string{"eth1": "198.18.0.1/24", "eth2": "198.18.1.1/24", "eth0": "198.18.2.1/24"} {
		joinByVeth(t, host.Device(name), client.Device(name))
		require.NoError(t, client.Device(name).AddAddr(netip.MustParsePrefix(addr)))
	}
	require.NoError(t, host.Device("eth0").AddAddr(netip.MustParsePrefix("198.18.2.2/24")))
	return host, client
}

// buildReadmeServer builds the README's program in a module of its own, which also has readmeApp.
func buildReadmeServer(t *testing.T, dir string) {
	const module = "github.com/duet/duet"
	root, err := filepath.Abs(moduleRoot)
	require.NoError(t, err)
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "cmd/app"), 0o755))
	for name, content := range map[string]string{
		"cmd/app/main.go": readmeApp,
		"main.go":         readmeBlocks(t, "go")[0],
		"go.sum":          string(sums),
		"go.mod":          "module server\n\nrequire " + module + " v0.0.0\n\nreplace " + module + " => " + root + "\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	build := exec.Command("go", "build", "-mod=mod", ".")
	build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
