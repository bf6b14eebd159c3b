//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

// A networkServer is `duet netd` on a rig's link, through any number of keepers.
type networkServer struct {
	*rig
	dir     string
	program string // a symbolic link, which a test of upgrades may point elsewhere
	flags   []string
	keeper  *process
}

// publicDir is a temporary folder that other users can read, with a name short enough for sockets.
func publicDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "duet-") //nolint:usetesting // t.TempDir is private and long
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

// newNetd prepares a server without starting it. flags follow --link and --addr.
func (r *rig) newNetd(t *testing.T, flags ...string) *networkServer {
	t.Helper()
	n := &networkServer{rig: r, dir: publicDir(t), flags: flags}
	n.program = filepath.Join(n.dir, "duet")
	require.NoError(t, os.Symlink(filepath.Join(binDir, "duet"), n.program))
	return n
}

// startNetd returns once Linux can reach the server.
func (r *rig) startNetd(t *testing.T, flags ...string) *networkServer {
	t.Helper()
	n := r.newNetd(t, flags...)
	n.startKeeper(t)
	return n
}

func (n *networkServer) keeperCommand() *exec.Cmd {
	cmd := n.duet(append([]string{"netd", "--link", n.duetLink, "--addr", testnet.DuetAddr.String()}, n.flags...)...)
	cmd.Path, cmd.Args[0] = n.program, n.program
	return cmd
}

// startKeeper starts the first keeper, or the next.
func (n *networkServer) startKeeper(t *testing.T) {
	t.Helper()
	n.keeper = spawn(t, n.server.Namespace, n.keeperCommand())
	n.keeper.awaitLog(t, "netd is ready")
	if n.onTAP && !n.tapIsOurs {
		n.adoptTAP(t)
	}
	require.NoError(t, n.client.AwaitCarrier())
}

func (p *process) awaitLog(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return !p.running() || strings.Contains(p.stderr.String(), text) }, patience, pollStep)
	require.Contains(t, p.stderr.String(), text)
}

// duet is the operator's command, for this server.
func (n *networkServer) duet(args ...string) *exec.Cmd {
	return command([]string{"DUET_DIR=" + n.dir}, "duet", args...)
}

// runDuet returns the output of a command that must succeed.
func (n *networkServer) runDuet(t *testing.T, args ...string) string {
	t.Helper()
	output, err := n.server.Namespace.Run(n.duet(args...))
	require.NoError(t, err, output)
	return output
}

// app is one of our programs with DUET_LINK=shared, unless env says otherwise.
func (n *networkServer) app(env []string, program string, args ...string) *exec.Cmd {
	return command(append([]string{"DUET_DIR=" + n.dir, "DUET_LINK=shared"}, env...), program, args...)
}

// launch returns once an application listens.
func (n *networkServer) launch(t *testing.T, app *exec.Cmd) *process {
	t.Helper()
	p := spawn(t, n.server.Namespace, app)
	p.awaitReady(t)
	return p
}

func asUser(uid uint32, cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

func (n *networkServer) status(t *testing.T) operator.Status {
	t.Helper()
	status, err := operator.QueryStatus(t.Context(), n.dir)
	require.NoError(t, err)
	return status
}

// awaitStatus returns the first status that is as wanted.
func (n *networkServer) awaitStatus(t *testing.T, what string, wanted func(operator.Status) bool) (status operator.Status) {
	t.Helper()
	require.Eventually(t, func() bool {
		var err error
		status, err = operator.QueryStatus(t.Context(), n.dir)
		return err == nil && wanted(status)
	}, patience, pollStep, what)
	return status
}

// appStatus is the zero value for a program that netd does not know.
func appStatus(status operator.Status, p *process) operator.AppStatus {
	if i := slices.IndexFunc(status.Apps, func(app operator.AppStatus) bool { return app.PID == p.cmd.Process.Pid }); i >= 0 {
		return status.Apps[i]
	}
	return operator.AppStatus{}
}

// signalForwarder returns the pid of the forwarder that it found running.
func (n *networkServer) signalForwarder(t *testing.T, signal syscall.Signal) int {
	t.Helper()
	pid := n.awaitStatus(t, "a forwarder", func(s operator.Status) bool { return s.Netd.ForwarderPID != 0 }).Netd.ForwarderPID
	require.NoError(t, syscall.Kill(pid, signal))
	return pid
}

func (n *networkServer) awaitForwarderAfter(t *testing.T, pid int) {
	t.Helper()
	n.awaitStatus(t, "the next forwarder", func(s operator.Status) bool { return s.Netd.ForwarderPID != 0 && s.Netd.ForwarderPID != pid })
}
