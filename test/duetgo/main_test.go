//go:build linux

package duetgo

import (
	"encoding/json"
	"flag"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/duet/duet" // so that go test reuses no result after Duet's source has changed
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

var (
	allModes = flag.Bool("all-modes", false, "also test the modes that each compile the standard library again")
	stdlib   = flag.Bool("stdlib", false, "run Go's own tests of its packages for networks and files on Duet (root)")
)

const (
	moduleRoot = "../.."
	duetModule = "github.com/duet/duet"
	probePath  = "aaa.example/probe"
)

// binDir has a space in its name, which -toolexec must survive.
var binDir string

func TestMain(m *testing.M) {
	dir, remove := testenv.OwnDir()
	defer remove()
	binDir = filepath.Join(dir, "the bin")
	if err := os.Mkdir(binDir, 0o755); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

var buildDuet = sync.OnceValues(func() ([]byte, error) {
	// go test watches only what a running test opens.
	_ = filepath.WalkDir(filepath.Join(moduleRoot, "cmd", "duet"), func(string, fs.DirEntry, error) error { return nil })
	return exec.Command("go", "build", "-o", binDir, duetModule+"/cmd/duet").CombinedOutput()
})

// A project is a user's folder, with the environment in which the user works there.
type project struct {
	t   *testing.T
	dir string
	env []string
}

// emptyProject can download nothing, so Duet's module cannot come from anywhere but the command.
func emptyProject(t *testing.T) *project {
	if testing.Short() {
		t.Skip("compiles the standard library")
	}
	out, err := buildDuet()
	require.NoError(t, err, string(out))
	return &project{t, t.TempDir(), []string{"GOPROXY=off", "GOFLAGS=-trimpath -buildvcs=false", "GOTOOLCHAIN=local", "GOWORK=", "DUET_GO_SOURCE="}}
}

// probeProject holds the program in testdata/probe.
func probeProject(t *testing.T) *project {
	p := emptyProject(t)
	require.NoError(t, os.CopyFS(p.dir, os.DirFS("testdata/probe")))
	p.write("go.mod", "module "+probePath+"\n\ngo 1.21\n")
	return p
}

func (p *project) setenv(entries ...string) { p.env = append(p.env, entries...) }

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) write(name, text string) {
	require.NoError(p.t, os.MkdirAll(filepath.Dir(p.path(name)), 0o777))
	require.NoError(p.t, os.WriteFile(p.path(name), []byte(text), 0o777))
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func (p *project) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = p.dir
	cmd.Env = append(cmd.Environ(), p.env...)
	return cmd
}

func (p *project) duetGo(args ...string) *exec.Cmd {
	return p.command(filepath.Join(binDir, "duet"), append([]string{"go"}, args...)...)
}

// run returns the output of a command that must succeed.
func (p *project) run(cmd *exec.Cmd) string {
	p.t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(p.t, err, "%s\n%s", cmd, out)
	return string(out)
}

// fail returns the output of a command that must fail.
func (p *project) fail(cmd *exec.Cmd) string {
	p.t.Helper()
	out, err := cmd.CombinedOutput()
	require.Error(p.t, err, "%s\n%s", cmd, out)
	return string(out)
}

// counters say how many sockets Duet carried, and how many TCP and UDP sockets it left to the kernel.
type counters struct{ Listeners, Dials, Accepts, UDP, Kernel int }

// countOnLoopback routes a command's loopback traffic through Duet. The result adds up the counters
// of its processes, once they have ended.
func countOnLoopback(t *testing.T, cmd *exec.Cmd) (sum func() counters) {
	file := filepath.Join(t.TempDir(), "counters")
	require.NoError(t, os.WriteFile(file, nil, 0o666))
	cmd.Env = append(cmd.Env, "DUET_TEST_LOOPBACK=1", "DUET_TEST_COUNTERS="+file)
	return func() (total counters) {
		for line := range strings.Lines(readFile(t, file)) {
			var c counters
			require.NoError(t, json.Unmarshal([]byte(line), &c))
			total = counters{total.Listeners + c.Listeners, total.Dials + c.Dials, total.Accepts + c.Accepts, total.UDP + c.UDP, total.Kernel + c.Kernel}
		}
		return total
	}
}

// runProbe runs the probe, or a command that starts it.
func (p *project) runProbe(cmd *exec.Cmd) (output string, c counters) {
	p.t.Helper()
	cmd.Env = append(cmd.Env, "PROBE_ADDR=127.0.0.1:0")
	sum := countOnLoopback(p.t, cmd)
	return p.run(cmd), sum()
}

// assertOnDuet checks that Duet carries the probe's connection, whose listener is opened by the first of its packages.
func (p *project) assertOnDuet(cmd *exec.Cmd) (output string) {
	p.t.Helper()
	output, c := p.runProbe(cmd)
	assert.Equal(p.t, counters{Listeners: 1, Dials: 1, Accepts: 1}, c, output)
	return output
}

// buildAndProbe builds the probe with some flags, and checks that it runs on Duet.
func (p *project) buildAndProbe(flags ...string) (output string) {
	p.t.Helper()
	p.run(p.duetGo(append([]string{"build", "-o", "probe"}, flags...)...))
	output = p.assertOnDuet(p.command("./probe"))
	assert.Contains(p.t, output, "hello\n")
	return output
}

// runIsolated runs a command in a network namespace of its own.
func runIsolated(t *testing.T, cmd *exec.Cmd) (output string, err error) {
	testenv.NeedRoot(t)
	ns, err := testnet.NewNamespace()
	require.NoError(t, err)
	defer ns.Close()
	return ns.Run(cmd)
}

// runOnTAP runs a program of the project with the address 198.18.0.2, where it finds no duet command.
func (p *project) runOnTAP(name string) (output string) {
	cmd := p.command(p.path(name))
	cmd.Env = append(cmd.Env, "PATH=", "DUET_LINK=tap:duet0", "DUET_ADDR=198.18.0.2/24", "PROBE_ADDR=198.18.0.2:80")
	output, err := runIsolated(p.t, cmd)
	require.NoError(p.t, err, output)
	return output
}
