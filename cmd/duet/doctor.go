package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/internal/operations/doctor"
	"github.com/duet/duet/nic/links"
)

func newDoctor(dir *string) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "doctor [IFACE | PCI-ADDRESS]", Short: "Say which links will work here, and how to mend the others",
		Long: "Say which links will work here, and how to mend the others. Run it as the user who will run the program.\n" +
			"It changes nothing. Given a device, it fails if no link can use that device.",
		Args: func(cmd *cobra.Command, args []string) error { return takes(min(len(args), 1))(cmd, args) },
		RunE: within(5*time.Second, func(ctx context.Context, cmd *cobra.Command, args []string) error {
			device := deviceOf(strings.Join(args, ""))
			report := doctor.Examine(ctx, doctor.Options{Device: device, Dir: *dir})
			var err error
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			} else {
				err = printReport(cmd.OutOrStdout(), report)
			}
			usesDevice := func(l doctor.Link) bool { return l.Works && strings.Contains(l.Name, ":") }
			if err == nil && device != "" && !slices.ContainsFunc(report.Links, usesDevice) {
				return errors.New("no link can use that device yet; mend the problems above")
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// deviceOf also takes a device as the report gives it, in a link or a drive's URL, and drops their options.
func deviceOf(arg string) string {
	arg = strings.TrimSpace(arg)
	var device string
	if link, err := links.Parse(arg); err == nil {
		device, _, _ = strings.Cut(link.Device, ",")
	} else if drive, isDrive := strings.CutPrefix(strings.ToLower(arg), "pci:"); isDrive {
		device, _, _ = strings.Cut(drive, "?")
	}
	return cmp.Or(device, arg)
}

func printReport(out io.Writer, report doctor.Report) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, c := range report.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", c.Verdict, printable(c.Subject), printable(c.Fact))
		if c.Command != "" {
			fmt.Fprintf(table, "\t\tas root: %s\n", printable(c.Command))
		}
	}
	fmt.Fprintln(table)
	for _, l := range report.Links {
		outcome := "works"
		if !l.Works {
			outcome = "does not work; see " + strings.Join(l.Needs, ", ")
		}
		fmt.Fprintf(table, "%s\t%s\n", printable(l.Name), printable(outcome))
	}
	return table.Flush()
}
