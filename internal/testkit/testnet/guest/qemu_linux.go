package guest

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	qemu = "qemu-system-x86_64"
	// qemuSuite has a QEMU with igb for Debian 12, whose own is older than that device.
	qemuSuite = "bookworm-backports"
)

// emulator returns the start of a command line for a QEMU that has the given devices.
func emulator(devices []string) ([]string, error) {
	if !slices.ContainsFunc(devices, func(arg string) bool { return strings.HasPrefix(arg, "igb,") }) {
		return []string{qemu}, nil
	}
	if models, err := output(exec.Command(qemu, "-device", "help")); err != nil || strings.Contains(models, `name "igb"`) {
		return []string{qemu}, err
	}
	root, err := cached("qemu-"+qemuSuite, func(root string) error {
		a, err := backports(filepath.Dir(root), qemuSuite)
		if err != nil {
			return err
		}
		return a.unpack(root, "qemu-system-x86", "qemu-system-common", "qemu-system-data")
	})
	// The libraries and the BIOS are those of the installed QEMU.
	return []string{filepath.Join(root, "usr/bin", qemu), "-L", filepath.Join(root, "usr/share/qemu"), "-L", "/usr/share/seabios"}, err
}
