package vfio

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
)

// With multipath, the controller has a hidden nvme0c1n2 for the disk nvme0n2.
var pathToDisk = regexp.MustCompile(`c\d+(n\d+)$`)

// checkUnused refuses a controller on which the kernel has mounted or built
// something, so that nobody is told how to pull it from under the kernel.
func (h sysTree) checkUnused(dir string) error {
	for _, name := range h.Names(dir, "nvme/nvme*/nvme*n*") {
		disk := pathToDisk.ReplaceAllString(name, "$1")
		for _, part := range append([]string{disk}, h.Names("/sys/class/block", disk+"p*")...) {
			if use, cure := h.useOf(part); use != "" {
				return fmt.Errorf("%w: /dev/%s is %s; %s, or choose another drive", syscall.EBUSY, part, use, cure)
			}
		}
	}
	return nil
}

func (h sysTree) useOf(name string) (use, cure string) {
	number := h.Read("/sys/class/block", name, "dev")
	for line := range strings.Lines(h.Read("/proc/self/mountinfo")) {
		// The root may go by another name, and btrfs by another number.
		if fields := strings.Fields(line); len(fields) > 4 && (fields[2] == number || strings.Contains(line, " /dev/"+name+" ")) {
			return "mounted on " + fields[4], "unmount it"
		}
	}
	if strings.Contains(h.Read("/proc/swaps"), "/dev/"+name+" ") {
		return "swap space", "run swapoff"
	}
	if holders := h.Names("/sys/class/block", name, "holders/*"); len(holders) > 0 {
		return "part of " + holders[0], "stop that device"
	}
	return "", ""
}
