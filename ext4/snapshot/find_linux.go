package snapshot

import (
	"iter"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/cow"
	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/nvme"
)

const self = "/proc/thread-self"

// programs connects to each program that offers snapshots of a device. The caller closes the connections.
func programs(id nvme.Identity) iter.Seq[program] {
	return func(yield func(program) bool) {
		// The address of a tcp:// device may mean another target in another network namespace.
		for process := range namespaces(id.Path != "" && os.Geteuid() == 0) {
			for _, name := range listeners(process, cow.SocketPrefix(id.Name)) {
				conn, err := dialFrom(process, name)
				if err != nil {
					continue // it has just closed the volume
				}
				peer, err := peercred.Of(conn)
				if err != nil {
					_ = conn.Close()
				} else if !yield(program{peer, conn}) {
					return
				}
			}
		}
	}
}

// namespaces yields this thread's folder in /proc, and then, if all is set, that of one process in each other network namespace.
func namespaces(all bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield(self) || !all {
			return
		}
		own, _ := os.Readlink(self + "/ns/net")
		seen := map[string]bool{own: true}
		processes, _ := filepath.Glob("/proc/[0-9]*")
		for _, process := range processes {
			if namespace, err := os.Readlink(process + "/ns/net"); err == nil && !seen[namespace] {
				seen[namespace] = true
				if !yield(process) {
					return
				}
			}
		}
	}
}

// listeners returns the names with a prefix of the listening Unix sockets in a process's network namespace. See proc_net(5).
func listeners(process, prefix string) (names []string) {
	const atFlags, atPath, listening = 3, 7, "00010000"
	table, _ := os.ReadFile(process + "/net/unix")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > atPath && fields[atFlags] == listening && strings.HasPrefix(fields[atPath], prefix) {
			names = append(names, fields[atPath])
		}
	}
	return names
}

// dialFrom connects to an abstract socket in a process's network namespace.
func dialFrom(process, name string) (*net.UnixConn, error) {
	var conn net.Conn
	dial := func() (err error) {
		conn, err = new(net.Dialer).DialContext(kernelsocket.Background(), "unix", name)
		return err
	}
	if err := inNamespaceOf(process, dial); err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

func inNamespaceOf(process string, do func() error) error {
	if process == self {
		return do()
	}
	namespace, err := os.Open(process + "/ns/net")
	if err != nil {
		return err
	}
	defer namespace.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}
