package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// kernelPackage depends on the package of the present kernel.
const kernelPackage = "linux-image-amd64"

var kernelDependency = regexp.MustCompile(`Depends: linux-image-(\S+)`)

// A kernel is an unpacked kernel package.
type kernel struct{ root, release string }

// cachedKernel downloads and unpacks the kernel, unless the cache has it.
func cachedKernel() (kernel, error) {
	depends, err := output(exec.Command("apt-cache", "depends", kernelPackage))
	match := kernelDependency.FindStringSubmatch(depends)
	if match == nil {
		return kernel{}, errors.Join(fmt.Errorf("apt does not know %s; run apt-get update, on Debian", kernelPackage), err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return kernel{}, err
	}
	k := kernel{root: filepath.Join(cache, "duet", "linux-"+match[1]), release: match[1]}
	if _, err := os.Stat(k.image()); err == nil {
		return k, nil
	}
	return k, k.unpack()
}

// unpack works beside root and renames, so that root is never half made.
func (k kernel) unpack() error {
	if err := os.MkdirAll(filepath.Dir(k.root), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(k.root), "unpack-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	// Later packages have only usr/lib, and kmod looks in lib.
	script := exec.Command("sh", "-ec", `apt-get download "linux-image-$0"; dpkg -x ./*.deb root
		[ -e root/lib ] || ln -s usr/lib root/lib; "$1" -b root "$0"`, k.release, systemProgram("depmod"))
	script.Dir = work
	if _, err := output(script); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(work, "root"), k.root); !errors.Is(err, os.ErrExist) { // or another run won
		return err
	}
	return nil
}

func (k kernel) image() string { return filepath.Join(k.root, "boot", "vmlinuz-"+k.release) }

// moduleFiles returns the named modules and those that they need, in the order of loading.
func (k kernel) moduleFiles(names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	args := []string{"--config", os.DevNull, "--dirname", k.root, "--set-version", k.release, "--show-depends", "--all"}
	plan, err := output(exec.Command(systemProgram("modprobe"), append(args, names...)...))
	var files []string
	for line := range strings.Lines(plan) {
		if file, ok := strings.CutPrefix(strings.TrimSpace(line), "insmod "); ok && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files, err
}

// systemProgram also looks in /sbin, which only root has on PATH.
func systemProgram(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return filepath.Join("/sbin", name)
}

// output runs cmd, and puts its complaints in the error.
func output(cmd *exec.Cmd) (string, error) {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	text, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%v: %w: %s", cmd, err, bytes.TrimSpace(complaints.Bytes()))
	}
	return string(text), err
}
