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

// A Kernel is one of Debian's kernels, named by its suite.
type Kernel string

const (
	// StableKernel is that of this machine's own release: Linux 6.1 on Debian 12.
	StableKernel Kernel = ""
	// CurrentKernel is the newest that Debian had built when it was first used. Remove it from the cache to get a later one.
	CurrentKernel Kernel = "trixie-backports"
)

// kernelPackage depends on the package of a suite's present kernel.
const kernelPackage = "linux-image-amd64"

var (
	kernelDependency = regexp.MustCompile(`Depends: linux-image-(\S+)`)
	// Later kernels come in several packages.
	partDependency = regexp.MustCompile(`Depends: (linux-(?:base|binary|modules)-\d\S+)`)
)

// A kernel is an unpacked kernel package.
type kernel struct{ root, release string }

// cachedKernel downloads and unpacks the kernel, unless the cache has it.
func cachedKernel(which Kernel) (kernel, error) {
	var a archive
	name := string(which)
	if which == StableKernel {
		release, err := a.kernelRelease()
		if err != nil {
			return kernel{}, err
		}
		name = release
	}
	root, err := cached("linux-"+name, func(root string) (err error) {
		if which != StableKernel {
			if a, err = backports(filepath.Dir(root), string(which)); err != nil {
				return err
			}
		}
		return a.unpackKernel(root)
	})
	if err != nil {
		return kernel{}, err
	}
	releases, err := os.ReadDir(filepath.Join(root, "lib/modules"))
	if len(releases) != 1 {
		return kernel{}, errors.Join(fmt.Errorf("%s does not hold one kernel; remove it", root), err)
	}
	return kernel{root: root, release: releases[0].Name()}, nil
}

func (a archive) kernelRelease() (string, error) {
	depends, err := output(a.command("apt-cache", "depends", kernelPackage))
	match := kernelDependency.FindStringSubmatch(depends)
	if match == nil {
		return "", errors.Join(fmt.Errorf("apt does not know %s; run apt-get update, on Debian", kernelPackage), err)
	}
	return match[1], nil
}

func (a archive) unpackKernel(root string) error {
	release, err := a.kernelRelease()
	if err != nil {
		return err
	}
	packages := []string{"linux-image-" + release}
	depends, err := output(a.command("apt-cache", "depends", packages[0]))
	if err != nil {
		return err
	}
	for _, match := range partDependency.FindAllStringSubmatch(depends, -1) {
		packages = append(packages, match[1])
	}
	if err := a.unpack(root, packages...); err != nil {
		return err
	}
	// Later packages have only usr/lib, and kmod looks in lib.
	if err := os.Symlink("usr/lib", filepath.Join(root, "lib")); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	_, err = output(exec.Command(systemProgram("depmod"), "-b", root, release))
	return err
}

// image is beside the modules in later packages, which copy it to /boot when they are installed.
func (k kernel) image() string {
	path := filepath.Join(k.root, "boot", "vmlinuz-"+k.release)
	if _, err := os.Stat(path); err != nil {
		return filepath.Join(k.root, k.modules(), "vmlinuz")
	}
	return path
}

// modules is the folder of the kernel's modules, under root as in the guest.
func (k kernel) modules() string { return "/lib/modules/" + k.release }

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
