//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

func readUnit(t *testing.T) string {
	unit, err := os.ReadFile(filepath.Join(moduleRoot, "packaging/duet-netd.service"))
	require.NoError(t, err)
	return string(unit)
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t) // or duet is not built
	testenv.NeedPrograms(t, "systemd-analyze")
	path := filepath.Join(t.TempDir(), "duet-netd.service")
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(readUnit(t), "/usr/local/bin", binDir)), 0o644))
	mount := filepath.Join(filepath.Dir(path), "run-duet.mount")
	mountUnit, err := os.ReadFile(filepath.Join(moduleRoot, "packaging/run-duet.mount"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(mount, mountUnit, 0o644))
	complaints, err := exec.Command("systemd-analyze", "verify", "--man=no", path, mount).CombinedOutput()
	require.NoError(t, err, "%s", complaints)
	require.NotContains(t, string(complaints), "duet-netd.service")
	require.NotContains(t, string(complaints), "run-duet.mount")
}

func TestNetdServesWithTheUnitsCapabilities(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "setpriv")
	names := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)$`).FindStringSubmatch(readUnit(t))[1]
	bounds := "--bounding-set=-all" + strings.ToLower(strings.ReplaceAll(" "+names, " CAP_", ",+"))

	n := newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t)
	keeper := n.keeperCommand()
	confined := exec.Command("setpriv", append([]string{"--no-new-privs", bounds}, keeper.Args...)...)
	confined.Env = keeper.Env
	n.keeper = spawn(t, n.server.Namespace, confined)
	n.keeper.awaitLog(t, "netd is ready")
	require.NoError(t, n.client.AwaitCarrier())

	n.launch(t, asNobody(n.app(nil, "hello")))
	require.Contains(t, n.runDuet(t, "upgrade"), "upgraded")
	require.Equal(t, "Hello, world\n", runTool(t, n.client.Namespace, "curl", "-sS", "http://"+duetIP.String()+":8080/"))
}
