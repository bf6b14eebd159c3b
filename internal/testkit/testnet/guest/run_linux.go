package guest

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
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
	"github.com/duet/duet/internal/testkit/testnet"
)

const defaultTimeout = 5 * time.Minute

// A Machine is what a guest has besides one processor and 1 GiB.
type Machine struct {
	// Kernel is what it boots.
	Kernel Kernel
	// NoIOMMU leaves out the IOMMU, as most cloud machines do.
	NoIOMMU bool
	// Network, if not nil, is the namespace in which QEMU runs. See [MultiQueueNIC].
	Network *testnet.Namespace
	// Programs names programs of this machine that the guest has in /bin.
	Programs []string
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
	for _, name := range m.Programs {
		testenv.NeedPrograms(t, systemProgram(name))
	}
	args, err := emulator(m.Devices)
	require.NoError(t, err)
	k, err := cachedKernel(m.Kernel)
	require.NoError(t, err)
	files, err := m.contents(k)
	require.NoError(t, err)
	initramfs, err := writeInitramfs(t.TempDir(), files)
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(m.Timeout, defaultTimeout))
	defer cancel()
	args = append(args,
		"-accel", "tcg", "-M", "q35,kernel-irqchip=split", "-smp", "1", "-m", "1G",
		"-cpu", "Nehalem", // the oldest that DPDK runs on
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-chardev", "socket,id=monitor,fd=3", "-mon", "monitor",
		"-kernel", k.image(), "-initrd", initramfs, "-append", commandLine(t))
	if !m.NoIOMMU {
		args = append(args, "-device", "intel-iommu,intremap=on") // before the devices that it serves
	}
	cmd := exec.CommandContext(ctx, args[0], append(args[1:], m.Devices...)...)
	monitor, far := socketPair(t)
	cmd.ExtraFiles = []*os.File{far}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	if m.Network != nil {
		require.NoError(t, m.Network.Start(cmd))
	} else {
		require.NoError(t, cmd.Start())
	}
	passed := watch(console, t.Output(), monitor)
	if err := cmd.Wait(); err != nil {
		require.NoError(t, ctx.Err(), "the guest ran out of time")
		require.NoError(t, err, qemu)
	}
	require.True(t, passed, "the test failed in the guest; its console is above")
}

func socketPair(t *testing.T) (near, far *os.File) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	require.NoError(t, err)
	near, far = os.NewFile(uintptr(fds[0]), "monitor"), os.NewFile(uintptr(fds[1]), "monitor")
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	go func() { _, _ = io.Copy(io.Discard, near) }()
	return near, far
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
	for _, name := range m.Programs {
		files["/bin/"+name] = systemProgram(name)
	}
	// With this index, modprobe in the guest succeeds for the modules that are loaded.
	index := k.modules() + "/modules.dep.bin"
	files[index] = filepath.Join(k.root, index)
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
	// The test's own flags apply in the guest too.
	var flags strings.Builder
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			fmt.Fprintf(&flags, " -%s=%s", f.Name, f.Value)
		}
	})
	// On a busy host, the kernel's check of its timer fails for no fault of the timer.
	// CI makes a test that lacks something fail, as a skip would count as a pass.
	return "console=ttyS0 quiet panic=-1 oops=panic intel_iommu=on no_timer_check mitigations=off cryptomgr.notests " +
		insideVariable + "=1 CI=true PATH=/bin -- -test.v -test.run=" + pattern + flags.String()
}
