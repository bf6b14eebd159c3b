package guest

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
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
	} else if m.Run() == 0 {
		fmt.Println(passMark)
	}
	_ = unix.IoctlSetInt(unix.Stdout, unix.TCSBRK, 1) // tcdrain
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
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
