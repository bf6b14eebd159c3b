package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
)

const (
	copyBuffer = 4 << 20
	// partialName holds a file until all of it is there. Only one program has
	// the volume, so one name will do, and the next put reclaims what a killed one left.
	partialName = ".duet-put.partial"
)

// putConfig makes files as a shell would. It does not wait for a device beyond
// the device's own timeout, since a command should end and say why.
var putConfig = ext4.Config{Umask: 0o022, MaxOutage: -1}

func newDiskGet() *cobra.Command {
	return &cobra.Command{
		Use: "get URL PATH", Short: "Copy a file to standard output", Args: takes(2),
		Example: "  duet disk get file:disk.img /site/index.html > index.html",
		RunE: func(cmd *cobra.Command, args []string) error {
			return withVolume(args[0], ext4.Config{ReadOnly: true}, func(fsys *ext4.FS) error {
				f, err := fsys.Open(volumeName(args[1]))
				if err != nil {
					return err
				}
				defer f.Close()
				if info, err := f.Stat(); err == nil && info.IsDir() {
					return fmt.Errorf("%q is a directory; list it with duet disk ls, and get its files one by one", args[1])
				}
				return copyAll(cmd.OutOrStdout(), f, cmd.ErrOrStderr())
			})
		},
	}
}

func newDiskPut() *cobra.Command {
	return &cobra.Command{
		Use: "put URL PATH", Short: "Copy standard input to a file, which is replaced only if that succeeds", Args: takes(2),
		Example: "  duet disk put file:disk.img /site/index.html < index.html",
		RunE: func(cmd *cobra.Command, args []string) error {
			input, err := awaitInput(cmd.InOrStdin())
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return withVolume(args[0], putConfig, func(fsys *ext4.FS) error {
				return put(ctx, fsys, args[1], func(w io.Writer) error {
					copied := make(chan error, 1) // a read of standard input cannot be interrupted
					go func() { copied <- copyAll(w, input, cmd.ErrOrStderr()) }()
					select {
					case err := <-copied:
						return err
					case <-ctx.Done():
						return context.Cause(ctx)
					}
				})
			})
		},
	}
}

// awaitInput returns once a pipe has given its first byte. If put took the drive
// sooner, a get at the other end could not open it, and put would store nothing in the file's place.
func awaitInput(stdin io.Reader) (io.Reader, error) {
	f, ok := stdin.(fs.File)
	if !ok {
		return stdin, nil
	}
	if info, err := f.Stat(); err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return stdin, nil //nolint:nilerr // reading it will tell
	}
	input := bufio.NewReader(stdin)
	if _, err := input.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return input, nil
}

// put replaces a file with what fill writes, and keeps its owner, mode and access control list.
func put(ctx context.Context, fsys *ext4.FS, arg string, fill func(io.Writer) error) error {
	if cause := fsys.Usage().ReadOnlyCause; cause != nil {
		return fmt.Errorf("the volume takes no writes: %w", cause)
	}
	name := volumeName(arg)
	old, err := fsys.Lstat(name)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && old.IsDir(), strings.HasSuffix(arg, "/"):
		return fmt.Errorf("%q is a directory; give the path of a file in it", arg)
	case path.Base(name) == partialName:
		return fmt.Errorf("put needs the name %s for itself; choose another", partialName)
	}
	if err := fsys.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	partial := path.Join(path.Dir(name), partialName)
	_ = fsys.Remove(partial)
	model, mode := "", fs.FileMode(0o666)
	if old != nil && old.Mode().IsRegular() {
		model, mode = name, 0o600
	}
	f, err := fsys.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err == nil {
		// Ctrl-C ends the input too, and may be heard after that, so ctx is asked last.
		if err = cmp.Or(fillLike(f, model, fill), f.Close(), context.Cause(ctx)); err == nil {
			err = fsys.Rename(partial, name)
		}
	}
	if err != nil {
		_ = fsys.Remove(partial)
		if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == partial {
			err = failed.Err
		}
		return fmt.Errorf("put %s: %w; the file is as it was", name, err)
	}
	return nil
}

// fillLike fills f and syncs it. If model names a file, f gets the same access as that has.
func fillLike(f *ext4.File, model string, fill func(io.Writer) error) error {
	if err := fill(f); err != nil {
		return err
	}
	if model != "" {
		if err := f.CopyAccess(model); err != nil {
			return err
		}
	}
	return f.Sync()
}

// copyAll copies in large writes, whatever the size of the reads.
func copyAll(to io.Writer, from io.Reader, messages io.Writer) error {
	bar := newProgress(messages, to, from)
	bar.StartWithoutRender()
	defer func() { _ = bar.Finish() }()
	w := bufio.NewWriterSize(io.MultiWriter(to, lateWriter{Writer: bar}), copyBuffer)
	_, err := w.ReadFrom(from)
	return cmp.Or(err, w.Flush())
}
