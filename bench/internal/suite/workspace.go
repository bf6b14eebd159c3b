//go:build linux

package suite

import (
	"crypto/rand"
	"debug/buildinfo"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/duet/duet/bench/internal/process"
)

// filePage is the file that the file servers are asked for.
var filePage = randomPage("/8k.bin", 8<<10)

// A Workspace holds the built programs, and a temporary folder of what they read.
type Workspace struct {
	bin, scratch string
	hasDPDK      bool
}

// NewWorkspace uses the programs that `make bench` has put in bin. The caller must close it.
func NewWorkspace(bin string) (*Workspace, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return nil, err
	}
	w := &Workspace{bin: bin}
	w.hasDPDK = builtWithTag(w.path("hello"), "dpdk")
	if w.scratch, err = os.MkdirTemp("", "duet-bench-"); err != nil {
		return nil, err
	}
	file := filepath.Join(w.siteDir(), filePage.path)
	err = errors.Join(
		os.Mkdir(w.siteDir(), 0o755),
		os.WriteFile(file, []byte(filePage.body), 0o644),
		w.writeNginxConfigs(),
		// Whatever the umask, nginx's worker must get in, and it is not root.
		os.Chmod(w.scratch, 0o755), os.Chmod(w.siteDir(), 0o755), os.Chmod(file, 0o644),
	)
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	return w, nil
}

// Close removes the temporary folder.
func (w *Workspace) Close() error { return os.RemoveAll(w.scratch) }

func (w *Workspace) siteDir() string { return filepath.Join(w.scratch, "site") }

func (w *Workspace) path(program string) string { return filepath.Join(w.bin, program) }

func (w *Workspace) program(name string, args ...string) process.Command {
	return process.Command{Args: append([]string{w.path(name)}, args...)}
}

func randomPage(path string, size int) page {
	body := make([]byte, size)
	rand.Read(body)
	return page{path: path, body: string(body)}
}

func builtWithTag(program, tag string) bool {
	info, err := buildinfo.ReadFile(program)
	return err == nil && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-tags" && slices.Contains(strings.Split(s.Value, ","), tag)
	})
}
