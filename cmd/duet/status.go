package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/vif/netd"
)

func newStatus(dir *string) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "status", Short: "Show the network server and its programs", Args: takes(0),
		RunE: within(5*time.Second, func(ctx context.Context, cmd *cobra.Command, _ []string) error {
			status, err := netd.QueryStatus(ctx, *dir)
			switch {
			case err != nil:
				return err
			case !asJSON:
				return printStatus(cmd.OutOrStdout(), status)
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(status)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printStatus(out io.Writer, status netd.Status) error {
	w, server := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), status.Netd
	fmt.Fprintf(w, "link\t%s, %s, MTU %d\n", server.Link, server.MAC, server.MTU)
	fmt.Fprintf(w, "address\t%s\n", server.Addr)
	fmt.Fprintf(w, "keeper\tpid %d\n", server.KeeperPID)
	forwarder := "not running"
	if server.ForwarderPID != 0 {
		forwarder = fmt.Sprint("pid ", server.ForwarderPID)
	}
	fmt.Fprintf(w, "forwarder\t%s, %d restarts, %d upgrades\n", forwarder, server.Restarts, server.Upgrades)
	for _, vf := range server.VFs {
		fmt.Fprintf(w, "direct link\t%s, %s\n", vf.Link, cmp.Or(vf.Holder, "free"))
	}
	for _, name := range slices.Sorted(maps.Keys(server.Counters)) {
		fmt.Fprintf(w, "%s\t%d\n", name, server.Counters[name])
	}
	fmt.Fprintln(w, "\nNAME\tPID\tUID\tADDRESS\tMODE\tPORTS")
	for _, app := range status.Apps {
		mode, ports := app.Mode, app.Ports
		if app.Auto {
			mode += " (auto)"
		}
		if app.Dedicated {
			ports = []string{"all"}
		} else if app.Ephemeral > 0 {
			ports = append(ports, fmt.Sprintf("%d ephemeral", app.Ephemeral))
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%s\t%s\t%s\n", app.Name, app.PID, app.UID, app.Addr, mode, strings.Join(ports, ", "))
	}
	return w.Flush()
}
