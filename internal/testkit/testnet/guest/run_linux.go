package guest

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

const (
	qemu           = "qemu-system-x86_64"
	defaultTimeout = 5 * time.Minute
)

// A Machine is what a guest has besides one processor, 1 GiB and an IOMMU.
type Machine struct {
	// Devices are further arguments for QEMU, such as those from [NIC], [Image] and [NVMe].
	Devices []string
	// Modules names the kernel modules to load. Those that they need come along.
	Modules []string
	// Files maps paths in the guest to files here. Shared libraries come
	// along, and the guest's PATH is /bin.
	Files map[string]string
	// Timeout bounds the guest's life; zero means five minutes.
	Timeout time.Duration
}

// Run boots the machine and runs t, a top-level test, again inside it. It
// copies the console to t's output, and fails t unless the test passes there.
func Run(t *testing.T, m Machine) {
	t.Helper()
	if runtime.GOARCH != "amd64" {
		testenv.Missing(t, "the guest runs this binary, so it must be built for amd64")
	}
	testenv.NeedPrograms(t, qemu, "cpio", "ldd", "apt-get", "dpkg", systemProgram("depmod"), systemProgram("modprobe"))
	k, err := cachedKernel()
	require.NoError(t, err)
	files, err := m.contents(k)
	require.NoError(t, err)
	initramfs, err := writeInitramfs(t.TempDir(), files)
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(m.Timeout, defaultTimeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, qemu, append([]string{
		"-accel", "tcg", "-M", "q35,kernel-irqchip=split", "-smp", "1", "-m", "1G",
		"-cpu", "Nehalem", // the oldest that DPDK runs on
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-device", "intel-iommu,intremap=on", // before the devices that it serves
		"-kernel", k.image(), "-initrd", initramfs, "-append", commandLine(t),
	}, m.Devices...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	passed := watch(console, t.Output())
	if err := cmd.Wait(); err != nil {
		require.NoError(t, ctx.Err(), "the guest ran out of time")
		require.NoError(t, err, qemu)
	}
	require.True(t, passed, "the test failed in the guest; its console is above")
}

func (m Machine) contents(k kernel) (map[string]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	modules, err := k.moduleFiles(m.Modules)
	if err != nil {
		return nil, err
	}
	files := map[string]string{"/init": self}
	maps.Copy(files, m.Files)
	for order, module := range modules {
		files[fmt.Sprintf("%s/%03d-%s", moduleDir, order, filepath.Base(module))] = module
	}
	return withLibraries(files)
}

// commandLine is the kernel's. It passes variables that it does not know to
// init, and what follows "--" as init's arguments.
func commandLine(t *testing.T) string {
	pattern := "^" + t.Name() + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	// On a busy host, the kernel's check of its timer fails for no fault of the timer.
	// CI makes a test that lacks something fail, as a skip would count as a pass.
	return "console=ttyS0 quiet panic=-1 intel_iommu=on no_timer_check mitigations=off cryptomgr.notests " +
		insideVariable + "=1 CI=true PATH=/bin -- -test.v -test.run=" + pattern
}
