package control

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/rundir"
	"github.com/duet/duet/internal/system/unixmsg"
)

// A Client is a connection to the keeper.
type Client = unixmsg.Conn[Request, Reply]

// Dial connects to the netd in dir, or in the usual folders if dir is empty. It refuses a netd that is not run by
// root, by this process's user, or by the user that trusted names.
func Dial(dir, trusted string) (*Client, error) {
	var first error
	for _, dir := range rundir.Search(dir) {
		path := filepath.Join(dir, SocketName)
		c, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: path})
		if err == nil {
			if err = checkKeeper(c, trusted); err == nil {
				return unixmsg.AcceptingDescriptors[Request, Reply](c), nil
			}
			_ = c.Close()
			return nil, fmt.Errorf("netd at %s: %w", path, err)
		}
		errno, _ := errors.AsType[syscall.Errno](err)
		switch errno {
		case syscall.ENOENT, syscall.ECONNREFUSED:
			first = cmp.Or(first, fmt.Errorf("netd is not running (%s: %w); start `duet netd` first, or set DUET_DIR to its folder", path, errno))
		case syscall.EACCES:
			return nil, fmt.Errorf("%s: %w; run as a user that netd's --socket-mode and --socket-group admit", path, errno)
		case syscall.EAGAIN:
			return nil, fmt.Errorf("%s: %w; netd is stopped or has too many callers waiting, so try again", path, errno)
		default:
			return nil, fmt.Errorf("%w; netd needs Linux, and a DUET_DIR of under 97 bytes", err)
		}
	}
	return nil, first
}

func checkKeeper(c *net.UnixConn, trusted string) error {
	peer, err := peercred.Of(c)
	if err != nil {
		return err
	}
	return mayServe(peer, trusted)
}

func mayServe(peer peercred.Peer, trusted string) error {
	if peer.UID == 0 || peer.UID == os.Geteuid() {
		return nil
	}
	trusted = strings.TrimSpace(trusted)
	if trusted != "" {
		if uid, err := LookupUser(trusted); err != nil || uid == peer.UID {
			return err
		}
	}
	return fmt.Errorf("%w: it is run by user %d, who would see all traffic; if that is right, set DUET_NETD_USER=%d", syscall.EPERM, peer.UID, peer.UID)
}

// LookupUser returns the id of a user who is given by name or by number.
func LookupUser(name string) (int, error) {
	if uid, err := strconv.Atoi(name); err == nil {
		return uid, nil
	}
	found, err := user.Lookup(name)
	if err != nil {
		return 0, fmt.Errorf("%w; give an existing name or a number", err)
	}
	return strconv.Atoi(found.Uid)
}
