package daemon

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/duet/duet/metrics/exporter"
)

// Main calls run with a set of flags to fill in and [Parse]. If run fails, Main
// says why in one line and ends the process.
func Main(name string, run func(*flag.FlagSet) error) {
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(io.Discard) // otherwise every mistake would be followed by the whole usage text
	switch err := run(flags); {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(os.Stdout)
		flags.Usage()
	case err != nil:
		fmt.Fprintf(os.Stderr, "%s: %s\n", name, oneLine(err.Error()))
		os.Exit(1)
	}
}

// MetricsFlag declares --metrics, for [Server.Metrics].
func MetricsFlag(flags *flag.FlagSet, address *string) {
	flags.StringVar(address, "metrics", "", exporter.Usage)
}

// Parse reads the command line, which may hold only flags.
func Parse(flags *flag.FlagSet) error {
	err := flags.Parse(os.Args[1:])
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("%q is not a flag", flags.Arg(0))
	}
	if err != nil {
		return fmt.Errorf("%w; see %s --help", err, flags.Name())
	}
	return nil
}

// oneLine removes control characters, so that what the user typed cannot break the line or control the terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
