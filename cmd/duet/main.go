// Command duet looks into Duet programs, runs the network server, and works with drives.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	_ "github.com/duet/duet/internal/finisher/standby" // makes this command a finisher, when a program starts it as one
)

func main() {
	if err := newRoot().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "duet:", strings.Join(strings.FieldsFunc(err.Error(), unicode.IsControl), " "))
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "duet", Short: "Look into Duet programs, run the network server, and work with drives", Version: version(),
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	dir := root.PersistentFlags().String("dir", "", "the folder of control sockets (default DUET_DIR, else /run/duet for root and $XDG_RUNTIME_DIR/duet for others)")
	root.AddCommand(newDoctor(dir), newStatus(dir), newSS(dir), newCapture(dir), newDisk(), newRun(), newVersion())
	root.AddCommand(newNetd(dir), newForwarder(), newNetdFinisher(), newUpgrade(dir), newSwitch(dir))
	root.AddCommand(newGo(), newGoTool())
	root.InitDefaultCompletionCmd()
	refuseUnknownCommands(root)
	return root
}

// refuseUnknownCommands makes each group of commands fail where cobra would print its help and succeed.
func refuseUnknownCommands(group *cobra.Command) {
	if !group.HasSubCommands() {
		return
	}
	group.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("%q is not a command; see `%s --help`", args[0], cmd.CommandPath())
		}
		return nil
	}
	group.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	for _, cmd := range group.Commands() {
		refuseUnknownCommands(cmd)
	}
}

// takes checks the number of a command's arguments.
func takes(count int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != count {
			return fmt.Errorf("%s takes %s, not %d; run `%s`", cmd.Name(), english.Plural(count, "argument", ""), len(args), cmd.UseLine())
		}
		return nil
	}
}

// within gives a command's request to netd a time limit.
func within(limit time.Duration, run func(ctx context.Context, cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), limit)
		defer cancel()
		return run(ctx, cmd, args)
	}
}
