package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/operations/doctor"
	"github.com/duet/duet/nic/links"
)

// doctorFlags are the flags of `duet doctor`, as they were typed.
type doctorFlags struct {
	asJSON, try bool
	addr, vlan  string
	neighbours  []string
}

func newDoctor(dir *string) *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use: "doctor [--try] [IFACE | PCI-ADDRESS | LINK]", Short: "Say which links will work here, and how to mend the others",
		Long: "Say which links will work here, and how to mend the others. Run it as the user who will run the program.\n" +
			"It changes nothing. Given a device, it fails if no link can use that device.\n\n" +
			"With --try it opens the device's link for a moment, and exchanges full-size frames with the gateway or a neighbour.\n" +
			"It takes none of the host's traffic, but some drivers reset the port whenever XDP is attached.",
		Example: "  duet doctor\n  duet doctor --try eth0\n  duet doctor --try dpdk:0000:01:10.0 --addr 198.18.0.2/24 --neighbour 198.18.0.1",
		Args:    func(cmd *cobra.Command, args []string) error { return takes(min(len(args), 1))(cmd, args) },
		RunE: func(cmd *cobra.Command, args []string) error {
			options := doctor.Options{Device: strings.TrimSpace(strings.Join(args, "")), Dir: *dir}
			if f.try {
				return f.runTrial(cmd, options)
			}
			return f.runExamination(cmd, options)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	flags.BoolVar(&f.try, "try", false, "open the link, and exchange full-size frames through it")
	flags.StringSliceVar(&f.neighbours, "neighbour", nil, "for --try: the address of a machine that answers ping (default: the gateway)")
	flags.StringVar(&f.addr, "addr", "", "for --try: a free address with its prefix length, dhcp, slaac or host (default: host if the interface has an address, else dhcp)")
	flags.StringVar(&f.vlan, "vlan", "", "for --try: the 802.1Q network to join, 1 to 4094")
	return cmd
}

func (f *doctorFlags) runExamination(cmd *cobra.Command, options doctor.Options) error {
	if f.addr != "" || f.vlan != "" || len(f.neighbours) > 0 {
		return errors.New("--addr, --neighbour and --vlan are for a trial; add --try")
	}
	options.Device = deviceOf(options.Device)
	report := doctor.Examine(cmd.Context(), options)
	err := f.print(cmd.OutOrStdout(), report)
	usesDevice := func(l doctor.Link) bool { return l.Works && strings.Contains(l.Name, ":") }
	if err == nil && options.Device != "" && !slices.ContainsFunc(report.Links, usesDevice) {
		return errors.New("no link can use that device yet; mend the problems above")
	}
	return err
}

func (f *doctorFlags) runTrial(cmd *cobra.Command, options doctor.Options) error {
	trial, err := f.trialOptions(options)
	if err != nil {
		return err
	}
	report := doctor.Try(cmd.Context(), trial)
	if err = f.print(cmd.OutOrStdout(), report); err == nil && !report.Links[0].Works {
		return errors.New("the trial failed; mend the problems above")
	}
	return err
}

func (f *doctorFlags) trialOptions(options doctor.Options) (trial doctor.TrialOptions, err error) {
	trial.Options = options
	if options.Device == "" {
		return trial, errors.New("--try needs a device; give an interface, a PCI address or a link, as in `duet doctor --try eth0`")
	}
	if f.addr != "" {
		trial.Flags = append(trial.Flags, "--addr", f.addr)
		trial.Network, err = netconf.Parse(netconf.Setting{Name: "--addr", Text: f.addr}, netconf.Setting{}, netconf.Setting{})
		if err != nil {
			return trial, err
		}
	}
	for _, text := range f.neighbours {
		addr, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil {
			return trial, fmt.Errorf("--neighbour: %q is no IP address; give one such as 198.18.0.1", text)
		}
		trial.Neighbours, trial.Flags = append(trial.Neighbours, addr), append(trial.Flags, "--neighbour", addr.String())
	}
	if f.vlan != "" {
		trial.Flags = append(trial.Flags, "--vlan", f.vlan)
	}
	trial.VLAN, err = netconf.VLAN("--vlan", f.vlan)
	return trial, err
}

func (f *doctorFlags) print(out io.Writer, report doctor.Report) error {
	if f.asJSON {
		return json.NewEncoder(out).Encode(report)
	}
	return printReport(out, report)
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
