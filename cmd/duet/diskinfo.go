package main

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/nvme"
)

func newDiskInfo() *cobra.Command {
	return &cobra.Command{
		Use: "info URL", Short: "Show a drive, its health and its file system", Args: takes(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withDevice(args[0], true, func(dev *nvme.Device) error {
				w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
				printDevice(w, dev.Info())
				printHealth(w, dev)
				printVolume(w, dev)
				return w.Flush()
			})
		},
	}
}

func printDevice(w io.Writer, info nvme.Info) {
	fmt.Fprintf(w, "transport\t%s\n", info.Transport)
	printText(w, "model", info.Model)
	printText(w, "serial", info.Serial)
	printText(w, "firmware", info.Firmware)
	fmt.Fprintf(w, "size\t%s (%d bytes)\n", humanize.IBytes(uint64(info.Size)), info.Size)
	fmt.Fprintf(w, "block size\t%d\n", info.BlockSize)
	fmt.Fprintf(w, "largest transfer\t%s\n", humanize.IBytes(uint64(info.MaxTransfer)))
	fmt.Fprintf(w, "queues\t%d of depth %d\n", info.Queues, info.Depth)
	yes := map[bool]string{true: "yes", false: "no"}
	fmt.Fprintf(w, "write cache\t%s\nFUA\t%s\ndiscard\t%s\nwrite zeroes\t%s\n", yes[info.WriteCache], yes[info.FUA], yes[info.Discard], yes[info.WriteZeroes])
}

func printHealth(w io.Writer, dev *nvme.Device) {
	h, err := dev.Health()
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return
	case err != nil:
		printText(w, "health", "unknown: "+err.Error())
		return
	case h.CriticalWarning != 0:
		fmt.Fprintf(w, "health\tcritical warning %#02x\n", h.CriticalWarning)
	default:
		fmt.Fprintln(w, "health\tgood")
	}
	fmt.Fprintf(w, "temperature\t%d °C\n", h.Celsius)
	fmt.Fprintf(w, "wear\t%d%% used, %d%% spare\n", h.UsedPercent, h.SparePercent)
	fmt.Fprintf(w, "traffic\t%s read, %s written\n", humanize.IBytes(h.BytesRead), humanize.IBytes(h.BytesWritten))
	fmt.Fprintf(w, "hours on\t%d\nunsafe shutdowns\t%d\nmedia errors\t%d\n", h.PowerOnHours, h.UnsafeShutdowns, h.MediaErrors)
}

func printVolume(w io.Writer, dev *nvme.Device) {
	fsys, err := ext4.Config{ReadOnly: true}.Open(dev)
	if err != nil {
		printText(w, "file system", "none that opens: "+err.Error())
		return
	}
	defer fsys.Close()
	u := fsys.Usage()
	fmt.Fprintf(w, "file system\text4, blocks of %d bytes\n", u.BlockSize)
	printText(w, "label", u.Label)
	fmt.Fprintf(w, "UUID\t%x-%x-%x-%x-%x\n", u.UUID[:4], u.UUID[4:6], u.UUID[6:8], u.UUID[8:10], u.UUID[10:])
	fmt.Fprintf(w, "space\t%s free of %s\n", humanize.IBytes(uint64(u.FreeBytes)), humanize.IBytes(uint64(u.Bytes)))
	fmt.Fprintf(w, "inodes\t%d free of %d\n", u.FreeInodes, u.Inodes)
}

func printText(w io.Writer, label, text string) {
	if text != "" {
		fmt.Fprintf(w, "%s\t%s\n", label, printable(text))
	}
}
