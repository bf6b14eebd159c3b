//go:build linux

package suite

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// debianPackages has the programs whose package goes by another name.
var debianPackages = map[string]string{"taskset": "util-linux", "nginx": "nginx-light"}

// CheckMachine returns the first thing that the cases lack, with its cure.
func CheckMachine(cases []Case) error {
	if os.Geteuid() != 0 {
		return errors.New("network namespaces need root; run it again with sudo")
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	if slices.ContainsFunc(bothCores, func(core int) bool { return !allowed.IsSet(core) }) {
		return fmt.Errorf("server and load need cores %s; run it where both are allowed", bothCores)
	}
	programs := []string{"taskset"}
	for _, c := range cases {
		for _, contestant := range c.Contestants {
			programs = append(programs, c.loadFor(contestant).programs()...)
			if contestant.netd != nil {
				programs = append(programs, contestant.netd.program)
			}
			for _, server := range contestant.servers {
				programs = append(programs, server.Args[0])
			}
		}
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return missing(program)
		}
	}
	return nil
}

func missing(program string) error {
	if filepath.IsAbs(program) {
		return fmt.Errorf("%s is not built; run it through make, which builds it", program)
	}
	pkg, ok := debianPackages[program]
	if !ok {
		pkg = program
	}
	return fmt.Errorf("%s is not on PATH; install it (on Debian: apt install %s)", program, pkg)
}
