package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/duet/duet/vif/netd/operator"
)

const (
	maxInterval = time.Minute
	// netdDrop starts the names of netd's counters of drops.
	netdDrop = "drop_"
)

func newStatus(dir *string) *cobra.Command {
	var asJSON bool
	var interval time.Duration
	cmd := &cobra.Command{
		Use: "status", Short: "Show the network server and every program, with rates and drops", Args: takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if interval < 0 || interval > maxInterval {
				return fmt.Errorf("--interval=%v is out of range; give up to %v, or 0 for no rates", interval, maxInterval)
			}
			s, err := takeSnapshot(cmd.Context(), *dir, interval)
			if err != nil {
				return err
			}
			if s.netdErr != nil && !isAbsence(s.netdErr) {
				fmt.Fprintln(cmd.ErrOrStderr(), "duet:", s.netdErr)
			}
			if !asJSON {
				return printStatus(cmd.OutOrStdout(), s)
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(s)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().DurationVar(&interval, "interval", 500*time.Millisecond, "how long to measure rates for; 0 leaves them out")
	return cmd
}

// isAbsence reports whether err only means that netd is not running, which is normal for programs on other links.
func isAbsence(err error) bool {
	return runtime.GOOS != "linux" || errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}

func printStatus(out io.Writer, s snapshot) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if s.Netd != nil {
		printNetd(w, *s.Netd)
		fmt.Fprintln(w)
	}
	printPrograms(w, s.Apps)
	printTraffic(w, s.Apps)
	printDrops(w, s.Apps)
	for _, app := range s.Apps {
		if app.Error != "" {
			fmt.Fprintf(w, "\n%s (pid %d): %s\n", app.Name, app.PID, app.Error)
		}
	}
	return w.Flush()
}

func printNetd(w io.Writer, server operator.ServerStatus) {
	fmt.Fprintf(w, "link\t%s, %s, MTU %d\n", server.Link, server.MAC, server.MTU)
	fmt.Fprintf(w, "address\t%s\n", commaList(server.Addrs))
	if len(server.Duplicates) > 0 {
		fmt.Fprintf(w, "duplicate\t%s: in use by another host, so choose another\n", commaList(server.Duplicates))
	}
	fmt.Fprintf(w, "keeper\tpid %d\n", server.KeeperPID)
	forwarder := "not running"
	if server.ForwarderPID != 0 {
		forwarder = fmt.Sprint("pid ", server.ForwarderPID)
	}
	fmt.Fprintf(w, "forwarder\t%s, %d restarts, %d upgrades, %d loops\n", forwarder, server.Restarts, server.Upgrades, server.Loops)
	for _, vf := range server.VFs {
		fmt.Fprintf(w, "direct link\t%s, %s\n", vf.Link, cmp.Or(vf.Holder, "free"))
	}
	for _, name := range slices.Sorted(maps.Keys(server.Counters)) {
		fmt.Fprintf(w, "%s\t%d\n", name, server.Counters[name])
	}
}

func printPrograms(w io.Writer, apps []program) {
	fmt.Fprintln(w, "NAME\tPID\tUID\tADDRESS\tMODE\tPORTS")
	for _, app := range apps {
		mode, ports := app.Mode, app.Ports
		if app.Auto {
			mode += " (auto)"
		}
		if app.Streams > 0 {
			mode += " " + english.Plural(app.Streams, "stream", "")
		}
		if app.Dedicated {
			ports = []string{"all"}
		} else if app.Ephemeral > 0 {
			ports = append(ports, fmt.Sprintf("%d ephemeral", app.Ephemeral))
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%s\t%s\t%s\n", app.Name, app.PID, app.UID, commaList(app.Addrs), mode, commaList(ports))
	}
}

func commaList[T string | netip.Addr | netip.Prefix](items []T) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, fmt.Sprint(item))
	}
	return cmp.Or(strings.Join(texts, ", "), "-")
}

func printTraffic(w io.Writer, apps []program) {
	heading := "\nNAME\tPID\tLINK\tCONNS\tRX FRAMES/S\tRX BYTES/S\tTX FRAMES/S\tTX BYTES/S\tRETRANS/S\tDROPS/S\n"
	for _, app := range apps {
		if app.Stack == nil {
			continue
		}
		figures := "-\t-\t-\t-\t-\t-"
		if r := app.Stack.Rates; r != nil {
			figures = fmt.Sprintf("%.0f\t%s\t%.0f\t%s\t%.0f\t%.0f",
				r.ReceivedFrames, humanize.Bytes(uint64(r.ReceivedBytes)), r.SentFrames, humanize.Bytes(uint64(r.SentBytes)), r.Retransmits, r.Drops)
		}
		fmt.Fprintf(w, "%s%s\t%d\t%s\t%d\t%s\n", heading, app.Name, app.PID, app.Stack.Link, app.Stack.Connections, figures)
		heading = ""
	}
}

func printDrops(w io.Writer, apps []program) {
	heading := "\nNAME\tPID\tDROPPED BY\tREASON\tFRAMES\n"
	list := func(app program, by string, drops map[string]uint64) {
		for _, reason := range slices.Sorted(maps.Keys(drops)) {
			if drops[reason] > 0 {
				fmt.Fprintf(w, "%s%s\t%d\t%s\t%s\t%d\n", heading, app.Name, app.PID, by, strings.TrimPrefix(reason, netdDrop), drops[reason])
				heading = ""
			}
		}
	}
	for _, app := range apps {
		if list(app, "netd", app.Drops); app.Stack != nil {
			list(app, "stack", app.Stack.Drops)
		}
	}
}
