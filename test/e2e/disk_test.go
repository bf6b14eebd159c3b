//go:build linux

package e2e

import (
	"bytes"
	"flag"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testdisk/nfsclient"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nvme"
)

var exportKills = flag.Int("export-kills", 4, "how often to kill the NFS export in mid-copy")

// awaitUnlocked waits for a killed program's last writes, which hold its lock until the drive has done them.
func awaitUnlocked(t *testing.T, image string) {
	require.Eventually(t, func() bool {
		dev, err := nvme.Open(image)
		return err == nil && dev.Close() == nil
	}, patience, pollStep)
}

// dialNFS connects from a reserved port, as a kernel's client does.
func (r *rig) dialNFS(t *testing.T, to netip.AddrPort) *nfsclient.Client {
	conn := testrig.In(t, r.client.Namespace, func() (net.Conn, error) { return nfsclient.DialReserved(to.String()) })
	t.Cleanup(func() { _ = conn.Close() })
	return &nfsclient.Client{T: t, Conn: conn}
}

func TestDiskExportRefusesAnOrdinaryUserWhoClaimsToBeRoot(t *testing.T) {
	testenv.NeedPrograms(t, "nfs-cat")
	r := &rig{client: testrig.Namespace(t).Device("lo")}
	r.env = []string{"DUET_DIR=" + t.TempDir()}
	image := testdisk.Format(t, 8<<20, 1024)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, fsys.Mkdir("dir", 0o755))
		require.NoError(t, fsys.WriteFile("dir/private", []byte("synthetic"), 0o600))
	})
	readAs := func(uid uint32) (string, error) {
		cmd := exec.CommandContext(t.Context(), "nfs-cat", "nfs://127.0.0.1/dir/private?uid=0&gid=0")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return r.client.Namespace.Run(cmd)
	}
	start := func(flags ...string) *process {
		export := spawn(t, r.client.Namespace, command(r.env, "duet", append([]string{"disk", "export", image}, flags...)...))
		export.awaitReady(t)
		return export
	}

	export := start()
	got, err := readAs(testrig.Nobody)
	require.Error(t, err)
	assert.NotContains(t, got, "synthetic")
	got, err = readAs(0)
	require.NoError(t, err)
	assert.Contains(t, got, "synthetic")

	// As in a container, every user of this namespace may now bind a reserved port.
	require.NoError(t, r.client.Namespace.Do(func() error {
		return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	}))
	got, err = readAs(testrig.Nobody)
	require.Error(t, err)
	assert.NotContains(t, got, "synthetic")
	got, err = readAs(0)
	require.NoError(t, err)
	assert.Contains(t, got, "synthetic")
	export.stopWith(t, syscall.SIGTERM)
	assert.Contains(t, export.stderr.String(), "--insecure")

	export = start("--insecure")
	got, err = readAs(testrig.Nobody)
	require.NoError(t, err)
	assert.Contains(t, got, "synthetic")
	export.stopWith(t, syscall.SIGTERM)
}

func TestDiskExportServesLibnfsOverALink(t *testing.T) {
	r := newRig(t, tapLink, testnet.VethOptions{})
	r.env = append(r.env, "DUET_DIR="+t.TempDir())
	image, tree, linux := testdisk.Format(t, 32<<20, 4096), testdisk.Tree(1, 3), r.client.Namespace
	testdisk.With(t, image, func(fsys *ext4.FS) { // libnfs has no tool that makes them
		require.NoError(t, fsys.MkdirAll("a/b", 0o755))
		require.NoError(t, fsys.MkdirAll("many", 0o755))
	})
	export := r.start(t, "duet", "disk", "export", "file:"+image, "--allow", testnet.ClientAddr.Addr().String())

	url := "nfs://" + duetIP.String() + "/" // with no port, so it asks the portmapper
	for name, file := range tree {
		if !file.Mode.IsRegular() {
			continue
		}
		dir := t.TempDir()
		in, out := filepath.Join(dir, "in"), filepath.Join(dir, "out")
		require.NoError(t, os.WriteFile(in, file.Data, 0o600))
		runTool(t, linux, "nfs-cp", in, url+name)
		runTool(t, linux, "nfs-cp", url+name, out)
		returned, err := os.ReadFile(out)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(file.Data, returned), name)
		assert.Contains(t, runTool(t, linux, "nfs-ls", url+path.Dir(name)), path.Base(name))
	}
	export.stopWith(t, syscall.SIGTERM)
	assert.NotContains(t, testdisk.Tool(t, "dumpe2fs", "-h", image), "needs_recovery")
	testdisk.Check(t, image)
	stored, err := command(nil, "duet", "disk", "get", "file:"+image, "/a/b/large").Output()
	require.NoError(t, err)
	assert.True(t, bytes.Equal(tree["a/b/large"].Data, stored))
}

func TestDiskExportAdmitsOnlyLoopbackByDefault(t *testing.T) {
	r := newRig(t, tapLink, testnet.VethOptions{})
	r.env = append(r.env, "DUET_DIR="+t.TempDir())
	export := r.start(t, "duet", "disk", "export", testdisk.Format(t, 8<<20, 1024))
	_, err := r.dial(t, "tcp", netip.AddrPortFrom(duetIP, 2049)).Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
	assert.Contains(t, runTool(t, r.client.Namespace, "nfs-ls", "nfs://127.0.0.1/"), "lost+found")
	export.stopWith(t, syscall.SIGTERM)
	assert.Contains(t, export.stderr.String(), "refused a client")
}

func TestDiskExportKilledInMidCopyKeepsWhatWasCommitted(t *testing.T) {
	const chunk, window = 256<<10 + 1, 16
	r := &rig{client: testrig.Namespace(t).Device("lo")}
	r.env = []string{"DUET_DIR=" + t.TempDir()}
	image := testdisk.Format(t, 64<<20, 4096)
	var (
		file      []byte
		committed int // chunks; the file holds the last of them, in a ring
		verifier  uint64
	)
	offset := func(n int) uint64 { return uint64(n % (8 * window) * chunk) }
	for round := 0; ; round++ {
		export := spawn(t, r.client.Namespace, command(r.env, "duet", "disk", "export", image))
		export.awaitReady(t)
		c := r.dialNFS(t, netip.MustParseAddrPort("127.0.0.1:2049"))
		if file == nil {
			file = c.Make(nfsclient.Create, c.Root(), "copy", 1, nfsclient.Mode(0o644))
		}
		for n := max(0, committed-7*window); n < committed; n++ {
			data, _ := c.Read(file, offset(n), chunk)
			require.True(t, bytes.Equal(testdisk.Bytes(n, chunk), data), "chunk %d after %d kills", n, round)
		}
		if round == *exportKills {
			export.stopWith(t, syscall.SIGTERM)
			break
		}
		for range 1 + round%5 {
			c.Write(file, offset(committed), 0, testdisk.Bytes(committed, chunk))
			committed++
		}
		old := verifier
		verifier = c.Commit(file)
		require.NotEqual(t, old, verifier)
		for n := committed; n < committed+window; n++ { // these are under way when it dies
			c.Send(c.Record(nfsclient.NFS, 3, nfsclient.Write, file, offset(n), chunk, n%3, testdisk.Bytes(n, chunk)))
		}
		time.Sleep(time.Duration(round%10) * time.Millisecond)
		export.kill()
		awaitUnlocked(t, image)
	}
	testdisk.Check(t, image)
}

func TestDiskPutThatIsInterruptedKeepsTheOldFile(t *testing.T) {
	ns, image := testrig.Namespace(t), testdisk.Format(t, 32<<20, 4096)
	testdisk.With(t, image, func(fsys *ext4.FS) { require.NoError(t, fsys.WriteFile("file", []byte("old"), 0o644)) })
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		cmd := command(nil, "duet", "disk", "put", image, "file")
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		put := spawn(t, ns, cmd)
		_, err = stdin.Write(make([]byte, 9<<20))
		require.NoError(t, err)
		require.NoError(t, cmd.Process.Signal(signal))
		assert.NotZero(t, put.awaitExit(t))
		awaitUnlocked(t, image)
		stored, err := command(nil, "duet", "disk", "get", image, "file").Output()
		require.NoError(t, err)
		assert.Equal(t, "old", string(stored))
	}
	testdisk.Check(t, image)
	assert.NotContains(t, testdisk.Tool(t, "debugfs", "-R", "ls", image), "partial")
}
