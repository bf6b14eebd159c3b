//go:build linux

package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// dissected has tshark check every frame and checksum, and returns for each frame the fields asked for.
func dissected(t *testing.T, file string, fields ...string) (frames [][]string) {
	t.Helper()
	testenv.NeedPrograms(t, "tshark")
	args := []string{"-nr", file, "-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE", "-Tfields"}
	// Or a payload could be judged by the protocol that happens to have the client's port, or by an earlier copy of itself.
	args = append(args, "-d", "tcp.port==1024-65535,echo", "-o", "tcp.desegment_tcp_streams:FALSE")
	faults := []string{"_ws.malformed", "ip.checksum.status", "tcp.checksum.status", "tcp.checksum"}
	for _, field := range append(faults, fields...) {
		args = append(args, "-e", field)
	}
	output, err := exec.Command("tshark", args...).Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(output)) {
		values := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if strings.HasSuffix(values[3], "ffff") { // how Linux writes a zero, which tshark objects to
			values[2] = "1"
		}
		require.Equal(t, []string{"", "1", "1"}, values[:3], "frame %d is malformed or has a bad checksum", len(frames)+1)
		frames = append(frames, values[len(faults):])
	}
	return frames
}

func startCapture(t *testing.T, ns *testnet.Namespace, dir string, args ...string) (p *process, file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "capture")
	p = spawn(t, ns, command([]string{"DUET_DIR=" + dir}, "duet", append([]string{"capture", "-w", file}, args...)...))
	p.awaitLog(t, "capturing")
	return p, file
}

func TestCaptureUnderLoadIsWellFormed(t *testing.T) {
	t.Parallel()
	const count = 600
	site := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(site, "index.html"), bytes.Repeat([]byte("page "), 20_000), 0o644))
	for _, l := range []link{xdpLink, tapLink} { // the second has offloads, and gathers
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			r, dir := newRig(t, l, testnet.VethOptions{}), publicDir(t)
			r.env = append(r.env, "DUET_DIR="+dir)
			r.start(t, "nginxlike", "--listen", ":80", "--root", site)
			capture, file := startCapture(t, r.server.Namespace, dir, "nginxlike", "--port=80", "-c", strconv.Itoa(count))
			testenv.NeedPrograms(t, "wrk")
			load := spawn(t, r.client.Namespace, exec.Command("wrk", "-t1", "-c8", "-d60s", duetURL))
			require.Zero(t, capture.awaitExit(t))
			load.kill()
			assert.Regexp(t, `600 frames captured, \d+ dropped`, capture.stderr.String())

			frames, longest, directions := dissected(t, file, "frame.interface_name", "ip.src", "frame.len"), 0, map[string]string{}
			for _, frame := range frames {
				length, _ := strconv.Atoi(frame[2])
				directions[frame[0]], longest = frame[1], max(longest, length)
			}
			assert.Len(t, frames, count)
			assert.Equal(t, map[string]string{"in": testnet.ClientAddr.Addr().String(), "out": duetIP.String()}, directions)
			if l == tapLink {
				assert.Greater(t, longest, 1514, "a super-frame")
			}
		})
	}
}

func TestCaptureSurvivesSwitches(t *testing.T) {
	t.Parallel()
	r := startSwitchRig(t, xdpVF)
	m := r.startMover(t, "mover")
	capture, file := startCapture(t, r.server.Namespace, r.dir, "mover", "--port", strconv.Itoa(moverEcho))
	c := r.dial(t, "tcp", m.echoAddr())
	for i, mode := range []string{"direct", "shared"} {
		r.move(t, m, mode)
		_, err := c.Write([]byte{byte(i)})
		require.NoError(t, err)
		_, err = c.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	capture.stopWith(t, syscall.SIGINT)
	assert.Subset(t, dissected(t, file, "frame.interface_name", "tcp.payload"), [][]string{{"in", "00"}, {"out", "00"}, {"in", "01"}, {"out", "01"}})
}

func TestOnlyItsUserAndRootSeeIntoAProgram(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	hello := n.launch(t, asUser(firstUser, n.helloOn(8080)))
	assert.Regexp(t, `LISTEN.*:8080`, n.runDuet(t, "ss", "hello"))
	output, err := n.server.Namespace.Run(asUser(firstUser, n.duet("ss", "hello")))
	require.NoError(t, err, output)
	assert.Contains(t, n.failure(t, asNobody(n.duet("ss", "hello"))), "no program is called")
	output, _ = n.server.Namespace.Run(asNobody(n.duet("doctor", "lo"))) // no link can use that one
	assert.Contains(t, output, "they go in "+filepath.Join(n.dir, "programs"))

	sockets, err := filepath.Glob(filepath.Join(n.dir, "programs", "hello.*"))
	require.NoError(t, err)
	require.Len(t, sockets, 1)
	hello.kill()
	n.runDuet(t, "status")
	assert.NoFileExists(t, sockets[0])
}

func TestServersServeMetricsInTheKernel(t *testing.T) {
	t.Parallel()
	scrape := func(ns *testnet.Namespace, p *process) string {
		return curl(t, ns, regexp.MustCompile(`http://\S+/metrics`).FindString(p.stderr.String()))
	}
	const flag = "--metrics=127.0.0.1:0"
	for _, args := range [][]string{{"hello"}, {"kv"}, {"nginxlike", "--root", t.TempDir()}} {
		ns := testrig.Namespace(t)
		p := spawn(t, ns, command([]string{"DUET_DIR=" + publicDir(t)}, args[0], append(args[1:], flag)...))
		p.awaitReady(t)
		assert.Contains(t, scrape(ns, p), `duet_dropped_frames_total{reason="checksum"} 0`, args)
	}
	n := newRig(t, xdpLink, testnet.VethOptions{}).startNetd(t, flag)
	for deadline := time.Now().Add(patience); !strings.Contains(scrape(n.server.Namespace, n.keeper), "duet_netd_forwarder_up 1"); {
		require.True(t, time.Now().Before(deadline), "the forwarder is not reported")
	}
	for _, bad := range []string{"nonsense", ":65536", "198.18.9.9:80"} {
		assert.Contains(t, n.failure(t, n.app(nil, "hello", "--metrics", bad)), "--metrics")
	}
}
