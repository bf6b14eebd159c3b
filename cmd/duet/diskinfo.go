package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"syscall"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
	volumesnapshot "github.com/duet/duet/ext4/snapshot"
	"github.com/duet/duet/nvme"
)

func newDiskInfo() *cobra.Command {
	return &cobra.Command{
		Use: "info URL", Short: "Show a drive, its health, its partitions and its file system", Args: takes(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			defer drainStack()
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			dev, err := openReadable(args[0], volumesnapshot.Config{})
			if err != nil {
				return cmp.Or(printBusyDisk(w, args[0], err), w.Flush())
			}
			found := dev.Describe()
			printDescription(w, found)
			if s, ok := dev.(*volumesnapshot.Snapshot); ok {
				fmt.Fprintf(w, "open in\tprocess %d\n", s.PID())
			}
			if len(found.Partitions) == 0 {
				printVolume(w, dev)
			}
			return cmp.Or(w.Flush(), dev.Close())
		},
	}
}

// printBusyDisk shows a disk that did not open because its partitions are in use. Otherwise it returns the reason.
func printBusyDisk(w io.Writer, url string, reason error) error {
	if !errors.Is(reason, syscall.EBUSY) {
		return reason
	}
	found, err := deviceConfig(true).Inspect(url)
	if err != nil || len(found.Partitions) == 0 {
		return reason
	}
	printDescription(w, found)
	return nil
}

func printDescription(w io.Writer, found nvme.Description) {
	printDevice(w, found.Info)
	if found.HealthError != "" {
		printText(w, "health", "unknown: "+found.HealthError)
	} else if found.Health != nil {
		printHealth(w, found.Health)
	}
	if found.Partition.Number != 0 {
		printPartition(w, found.Partition)
	}
	printText(w, "partitions", found.PartitionsError)
	for _, p := range found.Partitions {
		printPartition(w, p)
	}
}

func printPartition(w io.Writer, p nvme.Partition) {
	text := fmt.Sprintf("%s at byte %d, type %s", humanize.IBytes(uint64(p.Size)), p.Offset, p.Type)
	if p.Name != "" {
		text += ", name " + printable(p.Name)
	}
	printText(w, fmt.Sprint("partition ", p.Number), text)
}

func printDevice(w io.Writer, info nvme.Info) {
	printText(w, "transport", info.Transport)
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

func printHealth(w io.Writer, h *nvme.Health) {
	if h.CriticalWarning != 0 {
		fmt.Fprintf(w, "health\tcritical warning %#02x\n", h.CriticalWarning)
	} else {
		fmt.Fprintln(w, "health\tgood")
	}
	fmt.Fprintf(w, "temperature\t%d °C\n", h.Celsius)
	fmt.Fprintf(w, "wear\t%d%% used, %d%% spare\n", h.UsedPercent, h.SparePercent)
	fmt.Fprintf(w, "traffic\t%s read, %s written\n", humanize.IBytes(h.BytesRead), humanize.IBytes(h.BytesWritten))
	fmt.Fprintf(w, "hours on\t%d\nunsafe shutdowns\t%d\nmedia errors\t%d\n", h.PowerOnHours, h.UnsafeShutdowns, h.MediaErrors)
}

func printVolume(w io.Writer, dev ext4.Device) {
	fsys, err := readConfig.Open(dev)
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
