//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

const firstRelease = "1b7adbc"

// buildFirstRelease puts that release's duet and peer in the folder "first" of binDir.
var buildFirstRelease = sync.OnceValue(func() error {
	source := filepath.Join(binDir, "first-source")
	if err := os.Mkdir(source, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(source)
	archive := filepath.Join(source, "source.tar")
	for _, cmd := range []*exec.Cmd{
		exec.Command("git", "-C", moduleRoot, "archive", "-o", archive, firstRelease),
		exec.Command("tar", "-C", source, "-xf", archive),
		exec.Command("go", "-C", source, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binDir+"/first/", "./cmd/duet", "./test/e2e/peer"),
	} {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w\n%s", cmd, err, output)
		}
	}
	return nil
})

// startFirstNetd starts netd of the first release, and then installs this one in its place.
func startFirstNetd(t *testing.T) *switchRig {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "git", "tar")
	if exec.Command("git", "-C", moduleRoot, "cat-file", "-e", firstRelease).Run() != nil {
		t.Skip("needs a git checkout with the first release's commit, " + firstRelease)
	}
	require.NoError(t, buildFirstRelease())
	r := newSwitchRig(t, testnet.PortOptions{}, testnet.PortOptions{}, "--pool", dedicatedIP.String(), "--vf", xdpVF, "--drain", "40ms")
	r.install(t, "first/duet")
	r.startKeeper(t)
	r.install(t, "duet")
	return r
}

func (n *networkServer) install(t *testing.T, program string) {
	t.Helper()
	require.NoError(t, os.Remove(n.program))
	require.NoError(t, os.Symlink(filepath.Join(binDir, program), n.program))
}

func requireRunsThisRelease(t *testing.T, pid int) {
	t.Helper()
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	require.NoError(t, err)
	require.Equal(t, filepath.Join(binDir, "duet"), program)
}

func TestSharedProgramsOfTheFirstReleaseKeepTheirConnections(t *testing.T) {
	t.Parallel()
	r := startFirstNetd(t)
	shared := r.launch(t, r.app(nil, "first/peer"))
	dedicated := r.launch(t, r.app([]string{"DUET_LINK=shared:dedicated", "DUET_NAME=dedicated"}, "first/peer"))
	conns := []net.Conn{r.dialEcho(t, duetIP), r.dialEcho(t, dedicatedIP), r.dialledBack(t, duetIP, testnet.ClientAddr.Addr())}
	finishDownload := beginDownload(t, r.dialPeer(t), 32*mib)

	r.runDuet(t, "upgrade")
	requireRunsThisRelease(t, r.status(t).Netd.ForwarderPID)
	requireEchoes(t, conns...)

	r.runDuet(t, "switch", "dedicated", "direct")
	r.keeper.stopWith(t, syscall.SIGTERM)
	r.startKeeper(t)
	requireRunsThisRelease(t, r.status(t).Netd.KeeperPID)
	requireEchoes(t, conns...)
	finishDownload()
	r.keeper.awaitLog(t, "attached name=dedicated")
	r.runDuet(t, "switch", "dedicated", "shared")
	requireEchoes(t, append(conns, r.dialEcho(t, duetIP))...)
	assert.Zero(t, r.tcpCounters(t)["EstabResets"])
	assert.NotContains(t, r.keeper.stderr.String(), "ERROR")

	// They have given netd no memory, so they end as they always did. And they leave a newer program's streams to its finisher.
	shared.kill()
	dedicated.kill()
	r.awaitNoPrograms(t)
	requireReset(t, conns[0])
	c := r.leaveStream(t, 0, duetIP)
	r.launch(t, r.app(nil, "first/peer"))
	requireOwed(t, c)
}

func TestSharedKeeperOfTheFirstReleaseServesNewPrograms(t *testing.T) {
	t.Parallel()
	r := startFirstNetd(t)
	peer := r.launch(t, r.app(nil, "peer"))
	idle := r.openEcho(t)
	awaitReturn := func() {
		t.Helper()
		r.awaitStatus(t, "the peer's return", func(s operator.Status) bool { return appStatus(s, peer).Mode == "shared" })
		requireEcho(t, idle, 100)
	}
	for _, program := range []string{"first/duet", "duet"} {
		r.keeper.kill()
		r.install(t, program)
		r.startKeeper(t)
		awaitReturn()
	}
	c := r.slowReader(t, duetIP)
	peer.kill()
	requireOwed(t, c)
	assert.Equal(t, 1, strings.Count(peer.stderr.String(), "netd will not finish this program's streams"), peer.stderr.String())
}
