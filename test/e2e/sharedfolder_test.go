//go:build linux

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

// startNetdInSubfolder gives netd a folder that holds nothing of the test's.
func startNetdInSubfolder(t *testing.T) *networkServer {
	t.Helper()
	n := newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t)
	n.dir = filepath.Join(n.dir, "run")
	n.startKeeper(t)
	return n
}

func emptyFolder(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil {
			err = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
	return err
}

func TestSharedFolderIsPutBack(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(string) error{"emptied": emptyFolder, "removed": os.RemoveAll} {
		t.Run(name, func(t *testing.T) {
			n := startNetdInSubfolder(t)
			stream := n.leaveStream(t, secondUser, duetIP)
			finisher := n.awaitFinisher(t, 1).PID
			hello := n.launch(t, asUser(firstUser, n.helloOn(8080)))
			require.NoError(t, remove(n.dir))

			n.awaitStatus(t, "netd's socket", func(s operator.Status) bool { return len(appStatus(s, hello).Ports) == 1 })
			n.launch(t, asUser(firstUser, n.helloOn(8081)))
			n.requireGreeting(t, 8081)
			assert.Contains(t, n.failure(t, n.keeperCommand()), "another netd", "the lock is back")
			require.Eventually(t, func() bool { return len(inspect.Find(n.dir)) == 2 }, patience, pollStep, "the programs' own sockets")
			require.Eventually(t, func() bool {
				sockets, _ := os.ReadDir(filepath.Join(n.dir, "finishers"))
				return len(sockets) == 1
			}, patience, pollStep, "the finisher's socket")

			// With nothing but the state file missing, that too comes back, and the next keeper finds everyone in it.
			state := filepath.Join(n.dir, "netd.state")
			require.NoError(t, os.Remove(state))
			require.Eventually(t, func() bool { _, err := os.Stat(state); return err == nil }, patience, pollStep)
			require.NoError(t, hello.cmd.Process.Signal(syscall.SIGSTOP))
			n.keeper.kill()
			n.startKeeper(t)
			assert.Equal(t, "absent", appStatus(n.status(t), hello).Mode)
			assert.Equal(t, finisher, n.awaitFinisher(t, 1).PID)
			requireOwed(t, stream)
		})
	}
}

func TestSharedProgramDiesJustAfterTheFolderIsRemoved(t *testing.T) {
	t.Parallel()
	n := startNetdInSubfolder(t)
	peer := n.launchPeer(t, firstUser, duetIP)
	stream := n.slowReader(t, duetIP)
	require.NoError(t, os.RemoveAll(n.dir))
	peer.kill()
	requireOwed(t, stream)
}

func TestSharedFolderComesBackWithItsPermissions(t *testing.T) {
	t.Parallel()
	n := newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t, "--socket-mode", "0660", "--socket-group", "61001")
	parent := filepath.Join(n.dir, "private")
	n.dir = filepath.Join(parent, "run")
	modes := map[string]fs.FileMode{parent: 0o710, n.dir: 0o750, filepath.Join(n.dir, "programs"): 0o770}
	for path, mode := range modes {
		require.NoError(t, os.MkdirAll(path, 0o700))
		require.NoError(t, os.Chown(path, 0, firstUser))
		require.NoError(t, os.Chmod(path, mode))
	}
	n.startKeeper(t)
	require.NoError(t, os.RemoveAll(parent))
	n.keeper.awaitLog(t, "have been put back")
	modes[filepath.Join(n.dir, "netd.sock")] = 0o660
	for path, mode := range modes {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm(), path)
		assert.EqualValues(t, firstUser, info.Sys().(*syscall.Stat_t).Gid, path)
	}
}

func TestSharedFolderIsNotTakenFromAnother(t *testing.T) {
	t.Parallel()
	// replace removes the folder, and lets another take its place before the keeper can notice.
	replace := func(t *testing.T, n *networkServer, other func()) {
		t.Helper()
		require.NoError(t, n.keeper.cmd.Process.Signal(syscall.SIGSTOP))
		require.NoError(t, os.RemoveAll(n.dir))
		other()
		require.NoError(t, n.keeper.cmd.Process.Signal(syscall.SIGCONT))
		n.keeper.awaitLog(t, "cannot be put back")
	}
	awaitReturn := func(t *testing.T, n *networkServer) {
		t.Helper()
		n.awaitStatus(t, "the first netd", func(s operator.Status) bool { return s.Netd.KeeperPID == n.keeper.cmd.Process.Pid })
	}
	t.Run("user", func(t *testing.T) {
		n := startNetdInSubfolder(t)
		replace(t, n, func() {
			require.NoError(t, os.Mkdir(n.dir, 0o755))
			require.NoError(t, os.Chown(n.dir, firstUser, firstUser))
		})
		require.NoError(t, os.Remove(n.dir), "netd has put nothing there")
		awaitReturn(t, n)
	})
	t.Run("netd", func(t *testing.T) {
		n, second := startNetdInSubfolder(t), newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t)
		second.dir = n.dir
		replace(t, n, func() { second.startKeeper(t) })
		assert.Equal(t, second.keeper.cmd.Process.Pid, n.status(t).Netd.KeeperPID)
		second.keeper.stopWith(t, syscall.SIGTERM)
		awaitReturn(t, n)
	})
}
