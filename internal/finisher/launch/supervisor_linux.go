package launch

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

// SetUpVariable is set to 1 by a set-up that lets finishers outlive their programs.
const SetUpVariable = "DUET_OUTLIVE"

const (
	containerWarning = "duet: this program's container ends with it, so data that is not yet acknowledged is then lost; " +
		"start it as `duet run -- PROGRAM`, or use DUET_LINK=shared"
	serviceWarning = "duet: systemd kills this service's finisher when the program ends, so data that is not yet acknowledged is then lost; " +
		serviceAdvice
	serviceAdvice = "give the unit KillMode=process and Environment=" + SetUpVariable + "=1, as packaging/duet-finisher.conf does"
)

var warnOnce sync.Once

// WarnOfSupervisor warns, once in a process, if its finishers will be killed when it ends. A nil logger is slog.Default().
func WarnOfSupervisor(logger *slog.Logger) {
	warnOnce.Do(func() {
		if warning := supervisorWarning(os.Getpid(), os.Getenv, os.DirFS("/proc")); warning != "" {
			cmp.Or(logger, slog.Default()).Warn(warning)
		}
	})
}

// CheckSupervisor gives an error if this process's finishers will be killed when it ends.
func CheckSupervisor() error {
	switch supervisorWarning(os.Getpid(), os.Getenv, os.DirFS("/proc")) {
	case containerWarning:
		return errors.New("this program's container ends with it; start it as `duet run -- PROGRAM`")
	case serviceWarning:
		return errors.New("systemd kills what this service leaves behind; " + serviceAdvice)
	}
	return nil
}

func supervisorWarning(pid int, getenv func(string) string, proc fs.FS) string {
	switch {
	case pid == 1:
		return containerWarning
	case getenv(SetUpVariable) == "1":
		return ""
	case isService(getenv, proc):
		return serviceWarning
	case endsItsContainer(proc):
		return containerWarning
	}
	return ""
}

// IsService reports whether this process is part of a systemd service.
func IsService() bool { return isService(os.Getenv, os.DirFS("/proc")) }

// isService looks at the control group too, because a terminal that is a service passes the variable on to its shells.
func isService(getenv func(string) string, proc fs.FS) bool {
	groups, _ := fs.ReadFile(proc, "self/cgroup")
	return getenv("INVOCATION_ID") != "" && strings.Contains(string(groups), ".service\n")
}

// endsItsContainer reports whether the process descends from the first one of a PID namespace, and that
// is no service manager. Such a wrapper ends with its child. A process that joined the container has parent 0.
func endsItsContainer(proc fs.FS) bool {
	const firstNamespace = "pid:[4026531836]" // PROC_PID_INIT_INO
	const maxDepth = 4                        // a process with more ancestors was probably started from an interactive session
	if namespace, err := fs.ReadLink(proc, "self/ns/pid"); err != nil || namespace == firstNamespace {
		return false
	}
	process := "self"
	for range maxDepth {
		if _, process = NameAndParent(proc, process); process == "1" {
			name, _ := NameAndParent(proc, process)
			return !slices.Contains([]string{"systemd", "init"}, name)
		}
	}
	return false
}

// NameAndParent reads proc_pid_stat(5). The results are empty if there is no such process.
func NameAndParent(proc fs.FS, pid string) (name, parent string) {
	stat, _ := fs.ReadFile(proc, pid+"/stat")
	_, rest, _ := strings.Cut(string(stat), "(")
	end := strings.LastIndexByte(rest, ')')
	if fields := strings.Fields(rest[end+1:]); end >= 0 && len(fields) > 1 {
		return rest[:end], fields[1]
	}
	return "", ""
}
