//go:build linux

package suite

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// debianPackages has the programs whose package goes by another name.
var debianPackages = map[string]string{
	"taskset": "util-linux", "unshare": "util-linux", "nginx": "nginx-light", "redis-benchmark": "redis-tools",
	"memcaslap": "libmemcached-tools", "mke2fs": "e2fsprogs", "qemu-storage-daemon": "qemu-system-common",
	"nfs-cp": "libnfs-utils", "nfs-cat": "libnfs-utils", "ganesha.nfsd": "nfs-ganesha-vfs", "rpcinfo": "rpcbind",
	"nft": "nftables",
}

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
			programs = append(programs, c.programsFor(contestant)...)
		}
	}
	if i := slices.IndexFunc(programs, func(program string) bool { return !isInstalled(program) }); i >= 0 {
		return missing(programs[i])
	}
	return nil
}

// Installed drops the contestants that need a program which is not on PATH,
// and the cases that then have none. It returns a line for each such program.
func Installed(all []Case) (cases []Case, leftOut []string) {
	lacking := map[string][]string{}
	for _, c := range all {
		c.Contestants = slices.DeleteFunc(slices.Clone(c.Contestants), func(contestant Contestant) bool {
			for _, program := range c.programsFor(contestant) {
				if isOptional(program) && !isInstalled(program) {
					lacking[program] = append(lacking[program], c.Name)
					c.Notes = append(slices.Clip(c.Notes), fmt.Sprintf("%s was left out, as %s is not on PATH", contestant.Name, program))
					return true
				}
			}
			return false
		})
		if len(c.Contestants) > 0 {
			cases = append(cases, c)
		}
	}
	for _, program := range slices.Sorted(maps.Keys(lacking)) {
		leftOut = append(leftOut, fmt.Sprintf("Left out, in whole or part: %s. %v", strings.Join(slices.Compact(lacking[program]), ", "), missing(program)))
	}
	return cases, leftOut
}

func (c Case) programsFor(contestant Contestant) []string {
	programs := slices.Concat(c.loadFor(contestant).programs(), contestant.tools)
	if contestant.netd != nil {
		programs = append(programs, contestant.netd.program)
	}
	for _, server := range slices.Concat(contestant.servers, c.backends) {
		programs = append(programs, server.Args[0])
	}
	return programs
}

// isOptional reports whether a run goes on without the program: one of the host's, or one that is slow to build.
func isOptional(program string) bool { return !filepath.IsAbs(program) || isUnmodified(program) }

func isUnmodified(program string) bool {
	return filepath.Base(filepath.Dir(filepath.Dir(program))) == filepath.Dir(filepath.Clean(duetBuild))
}

func isInstalled(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func missing(program string) error {
	if isUnmodified(program) {
		return fmt.Errorf("%s is not built; run make bench-unmodified, which builds it", program)
	}
	if filepath.IsAbs(program) {
		return fmt.Errorf("%s is not built; run it through make, which builds it", program)
	}
	pkg, ok := debianPackages[program]
	if !ok {
		pkg = program
	}
	return fmt.Errorf("%s is not on PATH; install it (on Debian: apt install %s)", program, pkg)
}
