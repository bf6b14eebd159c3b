package testrig

import (
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
)

// childVariable holds the name of the test that a child process was started for.
const childVariable = "DUET_TEST_CHILD"

// Isolate runs the calling test again in a process that lives wholly in a new
// namespace, for code that opens sockets from goroutines of its own. In that
// process it returns the namespace. In this one it reports the outcome and
// returns nil:
//
//	ns := testrig.Isolate(t)
//	if ns == nil {
//		return
//	}
//	rig := testrig.Veth(t, testnet.VethOptions{Server: ns})
func Isolate(t *testing.T) *testnet.Namespace {
	t.Helper()
	if IsChild(t) {
		ns, err := testnet.CurrentNamespace()
		require.NoError(t, err)
		t.Cleanup(func() { _ = ns.Close() })
		return ns
	}
	runChild(t, Namespace(t), Child(t))
	return nil
}

// Nobody is the user and group of [RunUnprivileged].
const Nobody = 65534

// RunUnprivileged runs the calling test again inside ns, with [IsChild] true,
// as a user who has only the given capabilities, and reports the outcome.
func RunUnprivileged(t *testing.T, ns *testnet.Namespace, capabilities ...uintptr) {
	t.Helper()
	cmd := Child(t)
	cmd.Args = append(cmd.Args, "-test.gocoverdir=") // only root may write to ours
	cmd.Env = append(cmd.Env, "TMPDIR=/tmp")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: Nobody, Gid: Nobody}, AmbientCaps: capabilities}
	runChild(t, ns, cmd)
}

func runChild(t *testing.T, ns *testnet.Namespace, cmd *exec.Cmd) {
	t.Helper()
	output, err := ns.Run(cmd)
	require.NoError(t, err, "in the child process:\n%s", output)
	if strings.Contains(output, "--- SKIP: "+t.Name()+" ") {
		t.Skip(output)
	}
	require.Contains(t, output, "--- PASS: "+t.Name()+" ", "the child did not run the test")
	t.Log(output)
}

// Child returns a command that runs only the calling test, with [IsChild] true.
func Child(t *testing.T) *exec.Cmd {
	t.Helper()
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	// This path works even for a user who may not enter the binary's folder.
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run="+strings.Join(levels, "/"))
	for _, name := range []string{"test.short", "test.timeout", "test.gocoverdir"} {
		cmd.Args = append(cmd.Args, "-"+name+"="+flag.Lookup(name).Value.String())
	}
	cmd.Env = append(os.Environ(), childVariable+"="+t.Name())
	return cmd
}

// IsChild reports whether [Child] started this process, for t or a test above it.
func IsChild(t *testing.T) bool {
	return strings.HasPrefix(t.Name()+"/", os.Getenv(childVariable)+"/")
}
