package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
)

func runDisk(stdin io.Reader, args ...string) (string, error) {
	var output bytes.Buffer
	root := newRoot()
	root.SetArgs(append([]string{"disk"}, args...))
	root.SetIn(stdin)
	root.SetOut(&output)
	root.SetErr(&output)
	err := root.Execute()
	return output.String(), err
}

func mustDisk(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	output, err := runDisk(strings.NewReader(stdin), args...)
	require.NoError(t, err)
	return output
}

func TestDiskPutThenGet(t *testing.T) {
	image := testdisk.Format(t, 32<<20, 4096)
	for _, data := range []string{string(testdisk.Bytes(1, copyBuffer+1)), "", "short"} {
		assert.Empty(t, mustDisk(t, data, "put", "file:"+image, "/new/dir/file"))
		assert.True(t, data == mustDisk(t, "", "get", "file:"+image, "new//dir/file"))
	}
	assert.Regexp(t, `^-rw-r--r-- +\d+ +\d+ +5 .* file\n$`, mustDisk(t, "", "ls", image, "/new/dir"))
	testdisk.Check(t, image)
}

func TestDiskPutKeepsTheOldFileIfItFails(t *testing.T) {
	image := testdisk.Format(t, 8<<20, 1024)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, errors.Join(fsys.WriteFile("file", []byte("old"), 0o640), fsys.Chown("file", 7, 8)))
	})
	for cause, stdin := range map[string]io.Reader{
		"put file: no space": bytes.NewReader(make([]byte, 9<<20)),
		"read stdin":         iotest.ErrReader(&fs.PathError{Op: "read", Path: "stdin", Err: fs.ErrInvalid}),
		"unexpected":         io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)),
	} {
		_, err := runDisk(stdin, "put", image, "file")
		assert.ErrorContains(t, err, cause)
		assert.Equal(t, "old", mustDisk(t, "", "get", image, "file"))
		assert.NotContains(t, mustDisk(t, "", "ls", image), partialName)
	}
	mustDisk(t, "new", "put", image, "file")
	assert.Regexp(t, `^-rw-r----- +7 +8 +3 `, mustDisk(t, "", "ls", image, "file"))
	testdisk.Check(t, image)
}

func TestDiskPutHeedsASignalThatComesAfterTheInputEnds(t *testing.T) {
	testdisk.With(t, testdisk.Format(t, 8<<20, 1024), func(fsys *ext4.FS) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		require.ErrorIs(t, put(ctx, fsys, "file", func(io.Writer) error { cancel(); return nil }), context.Canceled)
		_, err := fsys.Stat("file")
		assert.ErrorIs(t, err, fs.ErrNotExist)
	})
}

// A latePipe runs its writer at the first read.
type latePipe struct {
	*os.File
	start func()
}

func (p latePipe) Read(b []byte) (int, error) {
	p.start()
	return p.File.Read(b)
}

func TestDiskPutTakesTheOutputOfAGetFromTheSameDrive(t *testing.T) {
	image := testdisk.Format(t, 8<<20, 1024)
	mustDisk(t, "old", "put", image, "file")
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	_, err = runDisk(latePipe{r, sync.OnceFunc(func() {
		defer w.Close()
		if output, err := runDisk(nil, "get", image, "file"); err == nil {
			_, _ = w.WriteString(strings.ToUpper(output))
		}
	})}, "put", image, "file")
	require.NoError(t, err)
	assert.Equal(t, "OLD", mustDisk(t, "", "get", image, "file"))
}

func TestDiskPrintsNamesSafely(t *testing.T) {
	image := testdisk.Format(t, 8<<20, 1024, "-L", "a\x1b[2J")
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, errors.Join(fsys.Symlink("\x1b[2J", "two\nlines"), fsys.Mkdir("caf\xe9", fs.ModePerm), fsys.Mkdir("café au lait", fs.ModePerm)))
	})
	listing := mustDisk(t, "", "ls", image)
	for _, want := range []string{`"two\nlines" -> "\x1b[2J"`, `"caf\xe9"`, "café au lait"} {
		assert.Contains(t, listing, " "+want+"\n")
	}
	assert.Regexp(t, `label +"a\\x1b\[2J"\n`, mustDisk(t, "", "info", image))
}

func TestDiskOnABlankDisk(t *testing.T) {
	image := filepath.Join(t.TempDir(), "blank.img")
	require.NoError(t, os.WriteFile(image, make([]byte, 1<<20), 0o600))
	assert.Regexp(t, `(?s)size +1.0 MiB.*file system +none.*mke2fs`, mustDisk(t, "", "info", image))
	_, err := runDisk(nil, "ls", image)
	assert.ErrorContains(t, err, "mke2fs")
}

func TestDiskExplainsMistakes(t *testing.T) {
	image := testdisk.Format(t, 8<<20, 1024)
	for want, args := range map[string][]string{
		"not a command":   {"format", image},
		"1 or 2":          {"ls"},
		"no such file":    {"get", image, "absent"},
		"duet disk ls":    {"get", image, "lost+found"},
		"is a directory;": {"put", image, "/"},
		"--allow":         {"export", image, "--allow", "everyone"},
		"--listen":        {"export", image, "--listen", "2049"},
		"--cache":         {"export", image, "--cache", "lots"},
	} {
		_, err := runDisk(strings.NewReader(""), args...)
		assert.ErrorContains(t, err, want)
	}
}

func TestAShortCopyShowsNoProgress(t *testing.T) {
	var terminal strings.Builder
	fmt.Fprint(lateWriter{&terminal, time.Now().Add(time.Hour)}, "early")
	fmt.Fprint(lateWriter{&terminal, time.Now().Add(-time.Hour)}, "late")
	assert.Equal(t, "late", terminal.String())
}

func TestDiskShowsTheHostNQN(t *testing.T) {
	assert.Regexp(t, `^nqn\.2014-08\.org\.nvmexpress:uuid:[-0-9a-f]{36}\n$`, mustDisk(t, "", "hostnqn"))
}
