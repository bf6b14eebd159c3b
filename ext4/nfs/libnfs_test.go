package nfs

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testenv"
)

func TestLibnfsCopiesATreeInAndOut(t *testing.T) {
	testenv.NeedPrograms(t, "nfs-cp", "nfs-ls", "nfs-cat")
	image, tree, local := testdisk.Format(t, 32<<20, 4096), testdisk.Tree(3, 5), t.TempDir()
	testdisk.With(t, image, func(fsys *ext4.FS) {
		r := export(t, Config{}, fsys)
		defer r.stop()
		url := func(name string) string {
			return fmt.Sprintf("nfs://127.0.0.1/%s?nfsport=%d&mountport=%[2]d", name, r.addr.(*net.TCPAddr).Port)
		}
		run := func(args ...string) []byte {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			output, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput()
			require.NoError(t, err, "%v: %.1000s", args, output)
			return output
		}
		for name, file := range tree {
			if !file.Mode.IsRegular() {
				continue
			}
			require.NoError(t, fsys.MkdirAll(filepath.Dir(name), 0o755)) // libnfs has no tool for that
			in, out := filepath.Join(local, "in"), filepath.Join(t.TempDir(), "out")
			require.NoError(t, os.WriteFile(in, file.Data, 0o600))
			run("nfs-cp", in, url(name))
			run("nfs-cp", url(name), out)
			stored, err := fsys.ReadFile(name)
			require.NoError(t, err)
			returned, err := os.ReadFile(out)
			require.NoError(t, err)
			for _, got := range [][]byte{stored, returned, run("nfs-cat", url(name))} {
				assert.True(t, bytes.Equal(file.Data, got), name)
			}
		}
		testdisk.Write(t, fsys, "listed", testdisk.Tree(3, 300))
		assert.Equal(t, 300, strings.Count(string(run("nfs-ls", url("listed/many"))), "nnn-"))
	})
	testdisk.Check(t, image)
}
