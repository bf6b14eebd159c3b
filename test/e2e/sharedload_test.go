//go:build linux

package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

// startWrk loads port 80 until finish, which requires that no request failed.
func (r *rig) startWrk(t *testing.T) (finish func()) {
	t.Helper()
	testenv.NeedPrograms(t, "wrk")
	before := r.tcpCounters(t)["InSegs"]
	p := spawn(t, r.client.Namespace, exec.Command("wrk", "-t1", "-c32", "-d30m", "--timeout", "60s", duetURL))
	require.Eventually(t, func() bool { return r.tcpCounters(t)["InSegs"] > before+500 }, patience, pollStep, "wrk gets no answers")
	return func() {
		t.Helper()
		p.stopWith(t, syscall.SIGINT)
		report := p.stdout.String()
		require.NotRegexp(t, "Socket errors|Non-2xx", report)
		require.Regexp(t, `\b[1-9]\d* requests in`, report)
		t.Log("wrk:", wrkRate.FindString(report))
	}
}

// tcpCounters are the client kernel's, as nstat names them without the prefix.
func (r *rig) tcpCounters(t *testing.T) map[string]int {
	t.Helper()
	counters := map[string]int{}
	for _, file := range []string{"snmp", "netstat"} {
		var text []byte
		require.NoError(t, r.client.Namespace.Do(func() (err error) {
			text, err = os.ReadFile("/proc/thread-self/net/" + file)
			return err
		}))
		for pair := range slices.Chunk(strings.Split(strings.TrimSpace(string(text)), "\n"), 2) {
			if names, values := strings.Fields(pair[0]), strings.Fields(pair[1]); strings.HasPrefix(names[0], "Tcp") {
				for i := 1; i < len(names); i++ {
					counters[names[i]], _ = strconv.Atoi(values[i])
				}
			}
		}
	}
	return counters
}

// An echoStream has the peer echo random bytes, and compares every one.
type echoStream struct {
	echoed    atomic.Int64
	finishing atomic.Bool
	ended     chan error
}

const echoBytes = 32 << 10

func (r *rig) startStream(t *testing.T) *echoStream {
	t.Helper()
	c, s := moving{r.openEcho(t)}, &echoStream{ended: make(chan error, 1)}
	go func() {
		random, sent, got := rand.NewChaCha8([32]byte{2}), make([]byte, echoBytes), make([]byte, echoBytes)
		var err error
		for last := false; err == nil && !last; s.echoed.Add(echoBytes) {
			last = s.finishing.Load()
			_, _ = random.Read(sent)
			if _, err = c.Write(sent); err == nil {
				_, err = io.ReadFull(c, got)
			}
			if err == nil && !bytes.Equal(sent, got) {
				err = fmt.Errorf("a wrong byte after %d", s.echoed.Load())
			}
		}
		s.ended <- err
	}()
	return s
}

// await returns once bytes that were sent after the call have come back.
func (s *echoStream) await(t *testing.T) {
	t.Helper()
	for wanted := s.echoed.Load() + 2*echoBytes; s.echoed.Load() < wanted; {
		select {
		case err := <-s.ended:
			require.FailNow(t, "the stream has ended", "%v", err)
		case <-time.After(time.Millisecond):
		}
	}
}

func (s *echoStream) finish(t *testing.T) {
	t.Helper()
	s.finishing.Store(true)
	require.NoError(t, <-s.ended)
	t.Logf("stream: %d KiB echoed", s.echoed.Load()>>10)
}

// A pulse is a numbered datagram to the peer's echo every millisecond. Unlike
// TCP it never backs off, so it shows when frames pass, and each one that is lost.
type pulse struct {
	sent, echoed, highest atomic.Uint64
	heard                 chan struct{}
	stop                  func()
}

func (r *rig) startPulse(t *testing.T) *pulse {
	t.Helper()
	c := r.dial(t, "udp", peerAddr).(*net.UDPConn)
	require.NoError(t, c.SetDeadline(time.Time{}))
	require.NoError(t, c.SetReadBuffer(4*mib))
	var stopping atomic.Bool
	stopped := make(chan struct{})
	p := &pulse{heard: make(chan struct{}, 1), stop: func() { stopping.Store(true); <-stopped }}
	t.Cleanup(p.stop)
	go func() {
		defer close(stopped)
		for ; !stopping.Load(); time.Sleep(time.Millisecond) {
			_, _ = c.Write(binary.BigEndian.AppendUint64(nil, p.sent.Add(1))) // a failure shows as a loss
		}
	}()
	go func() {
		for number := make([]byte, 8); ; {
			if _, err := c.Read(number); err != nil { // closed, or refused: then await fails
				return
			}
			p.echoed.Add(1)
			p.highest.Store(max(p.highest.Load(), binary.BigEndian.Uint64(number)))
			select {
			case p.heard <- struct{}{}:
			default:
			}
		}
	}()
	p.await(t, 1)
	return p
}

// await returns once a datagram has come back that is at least the nth from now.
func (p *pulse) await(t *testing.T, nth uint64) {
	t.Helper()
	for wanted, limit := p.sent.Load()+nth, time.After(patience); p.highest.Load() < wanted; {
		select {
		case <-p.heard:
		case <-limit:
			require.FailNow(t, "datagrams do not come back")
		}
	}
}

// lost stops the pulse, and gives the last echoes time to arrive.
func (p *pulse) lost() uint64 {
	p.stop()
	for deadline := time.Now().Add(2 * time.Second); p.echoed.Load() < p.sent.Load() && time.Now().Before(deadline); {
		time.Sleep(pollStep)
	}
	return p.sent.Load() - p.echoed.Load()
}

func medianAndWorst(times []time.Duration) string {
	if len(times) == 0 {
		return "none"
	}
	slices.Sort(times)
	const step = 100 * time.Microsecond
	return fmt.Sprintf("median %v, worst %v, of %d", times[len(times)/2].Round(step), times[len(times)-1].Round(step), len(times))
}
