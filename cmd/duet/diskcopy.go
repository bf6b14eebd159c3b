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
// the device's own timeout, since a command should end and say why. It
// needs no finisher, because a command promises nothing until it has closed the volume.
var putConfig = ext4.Config{Umask: 0o022, MaxOutage: -1, Volatile: true, CacheBytes: commandCacheBytes}

// standardStream is the name that stands for standard input or output.
const standardStream = "-"

func optionalPath(args []string) string {
	if len(args) < 3 {
		return standardStream
	}
	return args[2]
}

// isStream reports that a file, such as /dev/stdin, can only be read or written where it is.
func isStream(name string, info fs.FileInfo) bool {
	return !info.IsDir() && (!info.Mode().IsRegular() || strings.HasPrefix(name, "/dev/std") || strings.HasPrefix(name, "/dev/fd/"))
}

func newDiskGet() *cobra.Command {
	return &cobra.Command{
		Use: "get URL PATH [DESTINATION]", Short: "Copy a file or a tree out of the volume, or a file to standard output", Args: takesBetween(2, 3),
		Example: "  duet disk get file:disk.img /site ./site\n  duet disk get file:disk.img /site/index.html > index.html",
		RunE: func(cmd *cobra.Command, args []string) error {
			url, destination := args[0], optionalPath(args)
			if err := refuseImage(url, destination); err != nil {
				return err
			}
			return readVolume(url, func(fsys *ext4.FS) error {
				if destination == standardStream {
					return getStream(fsys, args[1], cmd.OutOrStdout(), cmd.ErrOrStderr())
				}
				if info, err := os.Stat(destination); err == nil && isStream(destination, info) {
					output, err := os.OpenFile(destination, os.O_WRONLY|os.O_APPEND, 0)
					if err != nil {
						return err
					}
					return cmp.Or(getStream(fsys, args[1], output, cmd.ErrOrStderr()), output.Close())
				}
				info, err := fsys.Stat(volumeName(args[1]))
				if err != nil {
					return err
				}
				ctx, stop := untilSignal(cmd.Context())
				defer stop()
				return transfer{fsys, args[1], destination, info, cmd.ErrOrStderr()}.get(ctx, url)
			})
		},
	}
}

func getStream(fsys *ext4.FS, arg string, output, messages io.Writer) error {
	f, err := fsys.Open(volumeName(arg))
	if err != nil {
		return err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("%q is a directory; give get a destination for it, or list it with duet disk ls", arg)
	}
	return copyAll(output, f, messages)
}

func newDiskPut() *cobra.Command {
	return &cobra.Command{
		Use: "put URL PATH [SOURCE]", Short: "Copy a file, a tree or standard input into the volume", Args: takesBetween(2, 3),
		Example: "  duet disk put file:disk.img /site ./site\n  duet disk put file:disk.img /site/index.html < index.html",
		RunE: func(cmd *cobra.Command, args []string) error {
			url, source := args[0], optionalPath(args)
			if source == standardStream {
				return putStream(cmd, url, args[1], cmd.InOrStdin())
			}
			info, err := os.Stat(source)
			if err := cmp.Or(err, refuseImage(url, source)); err != nil {
				return err
			}
			if isStream(source, info) {
				input, err := os.Open(source)
				if err != nil {
					return err
				}
				defer input.Close()
				return putStream(cmd, url, args[1], input)
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return changeVolume(url, func(fsys *ext4.FS) error {
				return transfer{fsys, args[1], source, info, cmd.ErrOrStderr()}.put(ctx, url)
			})
		},
	}
}

func putStream(cmd *cobra.Command, url, arg string, input io.Reader) error {
	input, err := awaitInput(input)
	if err != nil {
		return err
	}
	ctx, stop := untilSignal(cmd.Context())
	defer stop()
	return changeVolume(url, func(fsys *ext4.FS) error {
		return put(ctx, fsys, arg, func(w io.Writer) error {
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
	defer func() { _ = bar.Finish() }()
	w := bufio.NewWriterSize(io.MultiWriter(to, lateWriter{Writer: bar}), copyBuffer)
	_, err := w.ReadFrom(from)
	return cmp.Or(err, w.Flush())
}
