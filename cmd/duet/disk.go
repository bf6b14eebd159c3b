package main

import (
	"cmp"
	"context"
	"fmt"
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
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
)

// stackDrain is how long peers have to acknowledge our last bytes.
const stackDrain = 5 * time.Second

func newDisk() *cobra.Command {
	cmd := &cobra.Command{
		Use: "disk", Short: "Inspect a drive, copy files to and from it, or serve it by NFS",
		Long: "Inspect a drive, copy files to and from its ext4 volume, or serve it by NFS.\n\n" +
			"URL is file:PATH, pci:ADDRESS, tcp://HOST:PORT/NQN or vhost-user:SOCKET.",
	}
	cmd.AddCommand(newDiskInfo(), newDiskList(), newDiskGet(), newDiskPut(), newDiskExport(), newDiskHostNQN())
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

func withDevice(url string, readOnly bool, use func(*nvme.Device) error) error {
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), stackDrain)
		defer cancel()
		_ = libos.Shutdown(ctx) // a peer that has gone is no failure of the command
	}()
	dev, err := nvme.Config{Dial: libos.DialContext, ReadOnly: readOnly}.Open(url)
	if err != nil {
		return err
	}
	return cmp.Or(use(dev), dev.Close())
}

func withVolume(url string, config ext4.Config, use func(*ext4.FS) error) error {
	return withDevice(url, config.ReadOnly, func(dev *nvme.Device) error {
		config.ReadOnly = dev.Info().ReadOnly
		fsys, err := config.Open(dev)
		if err != nil {
			return fmt.Errorf("%s: %w", url, err)
		}
		return cmp.Or(use(fsys), fsys.Close())
	})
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
