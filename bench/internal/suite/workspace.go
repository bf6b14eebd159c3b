//go:build linux

package suite

import (
	"debug/buildinfo"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/process"
)

// fileSizes are those of the files that the web servers are asked for.
var fileSizes = []int{4 << 10, 8 << 10, 32 << 10, 128 << 10, 1 << 20}

var filePage = sizedPage(8 << 10)

// A Workspace holds the built programs, and a temporary folder of what they read.
type Workspace struct {
	bin, scratch string
	hasDPDK      bool
	hasMemtier   bool
	disk         disk
}

// NewWorkspace uses the programs that `make bench` has put in bin. The caller must close it.
func NewWorkspace(bin string) (*Workspace, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return nil, err
	}
	w := &Workspace{bin: bin}
	w.hasDPDK = builtWithTag(w.path("hello"), "dpdk")
	w.hasMemtier = isInstalled(memtier)
	w.scratch, err = os.MkdirTemp("", "duet-bench-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(w.writeSite(), w.writeNginxConfigs()); err != nil {
		_ = w.Close()
		return nil, err
	}
	return w, nil
}

// writeSite sets modes whatever the umask, as nginx's worker must get in, and it is not root.
func (w *Workspace) writeSite() error {
	err := errors.Join(os.Mkdir(w.siteDir(), 0o755), os.Chmod(w.scratch, 0o755), os.Chmod(w.siteDir(), 0o755))
	for _, size := range fileSizes {
		p := sizedPage(size)
		file := filepath.Join(w.siteDir(), p.path)
		err = errors.Join(err, os.WriteFile(file, []byte(p.body), 0o644), os.Chmod(file, 0o644))
	}
	return err
}

// Close removes the temporary folders.
func (w *Workspace) Close() error {
	return errors.Join(os.RemoveAll(w.scratch), os.RemoveAll(w.disk.dir))
}

func (w *Workspace) scratchPath(name string) string { return filepath.Join(w.scratch, name) }

func (w *Workspace) siteDir() string { return filepath.Join(w.scratch, "site") }

func (w *Workspace) path(program string) string { return filepath.Join(w.bin, program) }

func (w *Workspace) program(name string, args ...string) process.Command {
	return process.Command{Args: append([]string{w.path(name)}, args...)}
}

func sizedPage(size int) page {
	body := make([]byte, size)
	image.Noise(body)
	return page{path: "/" + sizeName(size) + ".bin", body: string(body)}
}

func builtWithTag(program, tag string) bool {
	info, err := buildinfo.ReadFile(program)
	return err == nil && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-tags" && slices.Contains(strings.Split(s.Value, ","), tag)
	})
}
