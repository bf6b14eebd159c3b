package snapshot

import (
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/nvme"
)

// A program is a process that says that it has a device open.
type program struct {
	peercred.Peer
	conn *net.UnixConn
}

// check refuses a program that could not have written the device. Any user can
// listen on an abstract socket, and could otherwise pass a volume of their own off as the real one.
func (p program) check(id nvme.Identity) error {
	switch self := os.Geteuid(); {
	case p.UID == self, p.UID == 0:
		return nil
	case self != 0:
		return fmt.Errorf("%w; run as the program's user or as root", syscall.EACCES)
	case id.Path == "" || p.mayWrite(id.Path):
		return nil
	}
	return fmt.Errorf("the mode of %s does not let that user write it, so root does not believe the program; run as that user", id.Path)
}

func (p program) mayWrite(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	stat, mode := info.Sys().(*syscall.Stat_t), info.Mode()
	return int(stat.Uid) == p.UID || mode&0o002 != 0 || mode&0o020 != 0 && p.inGroup(int(stat.Gid))
}

func (p program) inGroup(gid int) bool {
	if p.GID == gid {
		return true
	}
	account, err := user.LookupId(strconv.Itoa(p.UID))
	if err != nil {
		return false
	}
	groups, _ := account.GroupIds()
	return slices.Contains(groups, strconv.Itoa(gid))
}
