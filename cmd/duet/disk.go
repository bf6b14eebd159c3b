package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
	volumesnapshot "github.com/duet/duet/ext4/snapshot"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
)

// stackDrain is how long peers have to acknowledge our last bytes.
const stackDrain = 5 * time.Second

// commandCacheBytes is small, because a command touches each file once, and fresh memory costs time.
const commandCacheBytes = 32 << 20

var readConfig = ext4.Config{ReadOnly: true, CacheBytes: commandCacheBytes}

func newDisk() *cobra.Command {
	cmd := &cobra.Command{
		Use: "disk", Short: "Inspect a drive, copy files to and from it, back it up, or serve it by NFS",
		Long: "Inspect a drive, copy files to and from its ext4 volume, back it up, or serve it by NFS.\n\n" +
			"URL is file:PATH, pci:ADDRESS, tcp://HOST:PORT/NQN or vhost-user:SOCKET.\n" +
			"Add ?partition=N for a partition. info, ls, get and backup also work while a program has the volume open.",
	}
	cmd.AddCommand(newDiskInfo(), newDiskList(), newDiskGet(), newDiskPut(), newDiskRemove(), newDiskMkdir(), newDiskMove())
	cmd.AddCommand(newDiskBackup(), newDiskExport(), newDiskHostNQN())
	return cmd
}

func newDiskHostNQN() *cobra.Command {
	return &cobra.Command{
		Use: "hostnqn", Short: "Show the name by which NVMe/TCP targets know Duet on this machine", Args: takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), nvme.DefaultHostNQN())
			return err
		},
	}
}

// drainStack ends the network stack, if a tcp:// device or an export has started it.
func drainStack() {
	ctx, cancel := context.WithTimeout(context.Background(), stackDrain)
	defer cancel()
	_ = libos.Shutdown(ctx) // a peer that has gone is no failure of the command
}

func deviceConfig(readOnly bool) nvme.Config {
	return nvme.Config{Dial: libos.DialContext, ReadOnly: readOnly}
}

func useVolume(url string, dev ext4.Device, config ext4.Config, use func(*ext4.FS) error) error {
	fsys, err := config.Open(dev)
	if err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return cmp.Or(use(fsys), fsys.Close())
}

// withVolume opens the device itself, and so fails if a program has it.
func withVolume(url string, config ext4.Config, use func(*ext4.FS) error) error {
	defer drainStack()
	dev, err := deviceConfig(config.ReadOnly).Open(url)
	if err != nil {
		return err
	}
	config.ReadOnly = dev.Info().ReadOnly
	return cmp.Or(useVolume(url, dev, config, use), dev.Close())
}

// changeVolume runs a command that makes a few changes. They are durable when it returns.
func changeVolume(url string, change func(*ext4.FS) error) error {
	return withVolume(url, putConfig, func(fsys *ext4.FS) error {
		if cause := fsys.Usage().ReadOnlyCause; cause != nil {
			return fmt.Errorf("the volume takes no writes: %w", cause)
		}
		return change(fsys)
	})
}

// A readable is a device that does not change while it is read: an *nvme.Device or a snapshot.
type readable interface {
	ext4.Device
	io.Closer
	Describe() nvme.Description
}

// readDevice reads a snapshot if a program has the volume open, and otherwise the device itself.
func readDevice(url string, config volumesnapshot.Config, use func(readable) error) error {
	defer drainStack()
	dev, err := openReadable(url, config)
	if err != nil {
		return err
	}
	return cmp.Or(use(dev), dev.Close())
}

func openReadable(url string, config volumesnapshot.Config) (readable, error) {
	s, refusal := config.Take(url)
	if refusal == nil {
		return s, nil
	}
	dev, err := deviceConfig(true).Open(url)
	switch {
	case err == nil:
		return dev, nil
	case !errors.Is(refusal, volumesnapshot.ErrNoProgram):
		return nil, fmt.Errorf("%s: %w", url, refusal)
	case errors.Is(err, syscall.EBUSY):
		// The program may have had the device, but not yet the volume.
		if s, refusal = config.Take(url); refusal == nil {
			return s, nil
		}
		return nil, fmt.Errorf("%w; to read it through a Duet program in another network namespace, run as root or in that namespace", err)
	}
	return nil, err
}

func readVolume(url string, use func(*ext4.FS) error) error {
	return readDevice(url, volumesnapshot.Config{}, func(dev readable) error { return useVolume(url, dev, readConfig, use) })
}

// takesBetween is takes for a command whose last argument is optional.
func takesBetween(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("%s takes %d or %d arguments, not %d; run `%s`", cmd.Name(), least, most, len(args), cmd.UseLine())
		}
		return nil
	}
}

func takesAtLeast(count int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < count {
			return fmt.Errorf("%s takes at least %d arguments, not %d; run `%s`", cmd.Name(), count, len(args), cmd.UseLine())
		}
		return nil
	}
}

// untilSignal ends at the first SIGINT or SIGTERM. A second one ends the process.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// volumeName turns a path, with or without its first slash, into a name of package io/fs.
func volumeName(arg string) string { return cmp.Or(path.Join("/", arg)[1:], ".") }

// printable quotes text from a disk that could break a line or steer the terminal.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.HasPrefix(text, `"`) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
