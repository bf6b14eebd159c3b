package guest

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
)

const (
	insideVariable = "DUET_GUEST"
	moduleDir      = "/modules"
	// passMark on the console is the only way to pass, so a crash or a hang fails.
	passMark = "guest: the tests passed"
)

// Inside reports whether this process is a guest's init.
func Inside() bool { return os.Getpid() == 1 && os.Getenv(insideVariable) != "" }

// Main is the TestMain of a package that calls [Run].
func Main(m *testing.M) {
	if !Inside() {
		m.Run()
		return
	}
	if err := setUp(); err != nil {
		log.Print("set up the guest: ", err)
	} else if code := m.Run(); kernelIsSound() && code == 0 {
		fmt.Println(passMark)
	}
	_ = unix.IoctlSetInt(unix.Stdout, unix.TCSBRK, 1) // tcdrain
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

// kernelIsSound reports whether the kernel has had no cause to warn, and otherwise prints its log.
func kernelIsSound() bool {
	const taintWarn = 1 << 9 // Documentation/admin-guide/tainted-kernels.rst
	if taints, err := strconv.Atoi(sysfs.Host.Read("/proc/sys/kernel/tainted")); err == nil && taints&taintWarn == 0 {
		return true
	}
	text := make([]byte, 8<<10)
	n, _ := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, text)
	fmt.Printf("guest: the kernel has warned; its log ends:\n%s", text[:max(n, 0)])
	return false
}

func setUp() error {
	for dir, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs", "/dev": "devtmpfs", "/tmp": "tmpfs"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(kind, dir, kind, 0, ""); err != nil {
			return fmt.Errorf("mount %s: %w", dir, err)
		}
	}
	if err := os.MkdirAll("/var/run", 0o755); err != nil {
		return err
	}
	modules, _ := filepath.Glob(moduleDir + "/*")
	for _, module := range modules {
		// ENODEV is from an optional module, such as a faster checksum, for another processor.
		if err := loadModule(module); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", module, err)
		}
	}
	return nil
}

func loadModule(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	flags := 0
	if filepath.Ext(path) != ".ko" {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	return unix.FinitModule(int(file.Fd()), "", flags)
}
