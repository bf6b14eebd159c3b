package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/duet/duet"
	"github.com/duet/duet/unmodified/gocmd"
)

const goToolCommand = "go-toolexec"

func newGo() *cobra.Command {
	group := &cobra.Command{
		Use: "go", Short: "Build, install, run or test an unmodified Go program so that package net uses Duet",
		Long: "Run the go command so that the program's package net uses Duet, with no change to its source, go.mod or go.sum.\n" +
			"Flags and arguments are those of the go command. DUET_LINK and the other variables apply when the program runs.",
		Example: "  duet go build ./cmd/server\n  duet go install github.com/nats-io/nats-server/v2@latest",
	}
	for _, verb := range gocmd.Verbs {
		group.AddCommand(&cobra.Command{
			Use: verb + " [FLAG...] [PACKAGE...]", Short: fmt.Sprintf("Do what `go %s` does, with Duet linked in", verb),
			DisableFlagParsing: true,
			RunE: func(_ *cobra.Command, args []string) error {
				self, err := os.Executable()
				if err != nil {
					return err
				}
				config := gocmd.Config{Source: duet.Source, Checkout: os.Getenv("DUET_GO_SOURCE"), ToolCommand: []string{self, goToolCommand}}
				return gocmd.Run(config, append([]string{verb}, args...))
			},
		})
	}
	return group
}

// newGoTool is what the go command runs in place of each of its tools.
func newGoTool() *cobra.Command {
	return &cobra.Command{
		Use: goToolCommand, Hidden: true, DisableFlagParsing: true,
		Run: func(_ *cobra.Command, args []string) {
			// main would put the compiler's messages on one line.
			if err := gocmd.RunTool(args); err != nil {
				fmt.Fprintln(os.Stderr, "duet:", err)
				os.Exit(1)
			}
		},
	}
}
