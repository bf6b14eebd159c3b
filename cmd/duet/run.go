package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func newRun() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run -- PROGRAM [ARGUMENT...]", Short: "Be a container's first process, and let a program's streams finish after it",
		Long: "Run a program as a container's first process would: pass signals on to it, reap orphans, and exit with its status,\n" +
			"or with 128 plus the signal that killed it. Before that, wait until its finishers have delivered what it wrote.\n" +
			"SIGINT ends that wait.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("run takes a program; run `duet run -- PROGRAM [ARGUMENT...]`")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error { return runProgram(args) },
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}
