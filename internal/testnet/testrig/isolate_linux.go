package testrig

import (
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testnet"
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
	output, err := Namespace(t).Run(Child(t))
	require.NoError(t, err, "in its own namespace:\n%s", output)
	if strings.Contains(output, "--- SKIP: "+t.Name()+" ") {
		t.Skip(output)
	}
	require.Contains(t, output, "--- PASS: "+t.Name()+" ", "the child did not run the test")
	t.Log(output)
	return nil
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
