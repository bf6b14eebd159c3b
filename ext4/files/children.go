//go:build linux && (amd64 || arm64)

package files

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/internal/system/hooked"
)

// CheckExec refuses to start a program that would need a volume. attr is nil if the program is to replace this one.
func CheckExec(program string, attr *syscall.ProcAttr) error {
	if attr == nil {
		attr = new(syscall.ProcAttr)
	}
	if attr.Dir != "" && !path.IsAbs(program) {
		program = attr.Dir + "/" + program
	}
	switch {
	case slices.ContainsFunc(attr.Files, hooked.IsFile):
		return refusal("a file for the child", "give it a pipe, as os/exec does for a reader or writer that is no *os.File")
	case attr.Sys != nil && attr.Sys.Chroot != "": // the paths then mean something else
		return nil
	case program == "/proc/self/exe": // which the kernel finds even in a folder that a volume hides
		program = ""
	}
	return cmp.Or(refuseOnVolume(attr.Dir, "the child's working directory", "choose another"), refuseOnVolume(program, "the executable", "copy it elsewhere"))
}

func refusal(what, cure string) error {
	return fmt.Errorf("%w: %s is on a volume of DUET_MOUNT, which other programs cannot see; %s", syscall.EOPNOTSUPP, what, cure)
}

// refuseOnVolume opens no volume. The child may be the finisher of one that is being opened, and the two would wait for each other.
func refuseOnVolume(name, what, cure string) error {
	var to mounts.Target
	err := locateName(name, mounts.UntilMount, &to)
	if err == nil && (to.Dir.Mount != nil || to.KernelPath != "") {
		return refusal(what, cure)
	}
	return err
}

// childStrings keeps alive what the calls of [ChildCalls] point to.
var childStrings []unsafe.Pointer

// ChildCalls returns lists of system calls for a child process to make before exec. Each hides the kernel's folder at
// a mount point behind an empty, read-only one. Without CAP_SYS_ADMIN the first call fails, and the others are not made.
func ChildCalls() (lists [][][6]uintptr) {
	text := func(s string) uintptr {
		childStrings = append(childStrings, mounts.CString(s))
		return uintptr(childStrings[len(childStrings)-1])
	}
	for _, m := range table.Mounts {
		if m.Covered {
			lists = append(lists, [][6]uintptr{
				{unix.SYS_UNSHARE, unix.CLONE_NEWNS},
				{unix.SYS_MOUNT, 0, text("/"), 0, unix.MS_REC | unix.MS_SLAVE}, // or the next mount would reach other processes
				{unix.SYS_MOUNT, text("duet"), text(m.Path), text("tmpfs"), unix.MS_RDONLY, text("mode=0")},
			})
		}
	}
	return lists
}
