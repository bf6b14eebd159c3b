//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testenv"
	"github.com/duet/duet/internal/testnet/testrig"
)

func TestReadmeExampleRunsFromAnotherModule(t *testing.T) {
	testenv.NeedPrograms(t, "curl")
	ns := testrig.Namespace(t) // so that its port is free
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err)
		return data
	}
	example := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindSubmatch(read("README.md"))
	require.NotNil(t, example)

	dir, module := t.TempDir(), "github.com/duet/duet"
	for name, content := range map[string][]byte{
		"main.go": example[1],
		"go.sum":  read("go.sum"),
		"go.mod":  []byte("module server\n\nrequire " + module + " v0.0.0\n\nreplace " + module + " => " + root + "\n"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	build := exec.Command("go", "build", "-mod=mod", ".")
	build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	server := spawn(t, ns, exec.Command(filepath.Join(dir, "server")))
	server.awaitLog(t, "the local link")
	require.Equal(t, "Hello from Duet\n", runTool(t, ns, "curl", "-sS", "http://127.0.0.1:8080/"))
	server.stopWith(t, syscall.SIGTERM)
}
