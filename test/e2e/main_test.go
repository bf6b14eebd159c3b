//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/duet/duet/internal/testkit/testenv"
)

const moduleRoot = "../.."

// binDir holds duet, hello, nginxlike and peer, and in its folder plain a hello without cgo or DPDK.
var binDir string

// runDir is DUET_DIR, unless a test gives its own.
var runDir string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		log.Fatal(err)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if binDir, err = os.MkdirTemp("", "duet-e2e-"); err != nil {
		return err
	}
	defer os.RemoveAll(binDir)
	var remove func()
	runDir, remove = testenv.OwnDir()
	defer remove()
	if os.Geteuid() == 0 { // without root, no test gets as far as running them
		if err := buildPrograms(); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

func buildPrograms() error {
	if err := os.Chmod(binDir, 0o755); err != nil { // some tests run them as another user
		return err
	}
	args := []string{"-o", binDir + "/", "./cmd/duet", "./examples/hello", "./examples/kv", "./examples/nginxlike", "./test/e2e/peer"}
	if withDPDK {
		args = append([]string{"-tags", "dpdk"}, args...)
	}
	if err := goBuild(nil, args...); err != nil {
		return err
	}
	return goBuild([]string{"CGO_ENABLED=0"}, "-o", binDir+"/plain/", "./examples/hello")
}

func goBuild(env []string, args ...string) error {
	cmd := exec.Command("go", append([]string{"build", "-buildvcs=false"}, args...)...)
	cmd.Dir, cmd.Env = moduleRoot, append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, output)
	}
	return nil
}

// dependOnSources keeps go test from reusing a result after the programs have
// changed. It watches only what a running test opens, and this imports none of them.
var dependOnSources = sync.OnceFunc(func() {
	for _, dir := range []string{"cmd", "examples", "ext4", "fetchcache", "internal", "libos", "metrics", "nic", "nvme", "test", "unmodified"} {
		_ = filepath.WalkDir(filepath.Join(moduleRoot, dir), func(string, fs.DirEntry, error) error { return nil })
	}
})

// sized picks a quantity for the full run or for -short.
func sized[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}
